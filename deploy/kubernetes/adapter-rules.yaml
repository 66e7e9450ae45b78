# For prometheus-adapter's configuration. It is no manifest, and kustomization.yaml leaves it out.
externalRules:
  - seriesQuery: '{__name__=~"slotpool_pool_(waiting|runner_places)"}'
    resources: { namespaced: false }
    # Every scheduler gives the whole pool's figure.
    metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
