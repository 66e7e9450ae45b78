groups:
  - name: slotpool
    rules:
      - alert: SlotpoolUnreadable
        expr: absent(slotpool_pool_waiting)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No scheduler can read the pool.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpoolunreadable"

      - alert: SlotpoolNodeDown
        expr: max by (node) (slotpool_pool_node_healthy) == 0
        for: 15s
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} is silent or unwell.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpoolnodedown"

      - alert: SlotpoolDaemonDown
        expr: up{daemon=~"scheduler|runner"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.daemon }} at {{ $labels.instance }} does not answer.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpooldaemondown"

      - alert: SlotpoolLineStuck
        expr: max(slotpool_pool_waiting) > 0 and max(slotpool_pool_slots{state="held"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Work waits, and nothing runs.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpoollinestuck"

      - alert: SlotpoolRewardsLost
        expr: |
          sum(rate(slotpool_results_total{cause!~"none|cancelled"}[15m]))
            / sum(rate(slotpool_results_total{cause!="cancelled"}[15m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Over 5% of rollouts end without a reward.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpoolrewardslost"

      - alert: SlotpoolAttemptsFailing
        expr: |
          sum(rate(slotpool_attempts_total{cause!~"none|cancelled"}[15m]))
            / sum(rate(slotpool_attempts_total{cause!="cancelled"}[15m])) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 20% of attempts fail.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpoolattemptsfailing"

      - alert: SlotpoolDiskLow
        expr: slotpool_node_disk_free_bytes / slotpool_node_disk_size_bytes < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.node }} has under 10% of its disk free.
          runbook_url: "{{ $externalLabels.docs }}/operations.md#slotpooldisklow"
