rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: one scheduler of two is enough to read the pool
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'slotpool_pool_waiting{instance="a"}', values: 0 stale }
      - { series: 'slotpool_pool_waiting{instance="b"}', values: 0x5 stale }
    alert_rule_test:
      - eval_time: 5m
        alertname: SlotpoolUnreadable
      - eval_time: 8m
        alertname: SlotpoolUnreadable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No scheduler can read the pool.
              runbook_url: "http://docs/operations.md#slotpoolunreadable"

  - name: two schedulers give one alert for a node
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'slotpool_pool_node_healthy{instance="a",node="n1"}', values: 1 1 0x3 }
      - { series: 'slotpool_pool_node_healthy{instance="b",node="n1"}', values: 1 1 0x3 }
    alert_rule_test:
      - eval_time: 1m
        alertname: SlotpoolNodeDown
      - eval_time: 3m
        alertname: SlotpoolNodeDown
        exp_alerts:
          - exp_labels: { severity: warning, node: n1 }
            exp_annotations:
              summary: Node n1 is silent or unwell.
              runbook_url: "http://docs/operations.md#slotpoolnodedown"

  - name: a restart is no outage
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'up{daemon="runner",instance="r"}', values: 1 0 1 0x5 }
    alert_rule_test:
      - eval_time: 1m
        alertname: SlotpoolDaemonDown
      - eval_time: 6m
        alertname: SlotpoolDaemonDown
        exp_alerts:
          - exp_labels: { severity: warning, daemon: runner, instance: r }
            exp_annotations:
              summary: The runner at r does not answer.
              runbook_url: "http://docs/operations.md#slotpooldaemondown"

  - name: a long line is stuck only if nothing runs
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: "slotpool_pool_waiting", values: 900x20 }
      - { series: 'slotpool_pool_slots{state="held"}', values: 8x10 0x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: SlotpoolLineStuck
      - eval_time: 17m
        alertname: SlotpoolLineStuck
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Work waits, and nothing runs.
              runbook_url: "http://docs/operations.md#slotpoollinestuck"

  - name: cancelled rollouts are not lost
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'slotpool_results_total{cause="none"}', values: 0+100x40 }
      - { series: 'slotpool_results_total{cause="cancelled"}', values: 0+100x40 }
      - { series: 'slotpool_results_total{cause="node_lost"}', values: 0x19 0+20x20 }
    alert_rule_test:
      - eval_time: 19m
        alertname: SlotpoolRewardsLost
      - eval_time: 35m
        alertname: SlotpoolRewardsLost
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Over 5% of rollouts end without a reward.
              runbook_url: "http://docs/operations.md#slotpoolrewardslost"

  - name: a few failed attempts are normal
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'slotpool_attempts_total{cause="none"}', values: 0+100x40 }
      - { series: 'slotpool_attempts_total{cause="model_unreachable"}', values: 0+5x19 100+100x20 }
    alert_rule_test:
      - eval_time: 19m
        alertname: SlotpoolAttemptsFailing
      - eval_time: 35m
        alertname: SlotpoolAttemptsFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 20% of attempts fail.
              runbook_url: "http://docs/operations.md#slotpoolattemptsfailing"

  - name: a disk that stays low
    interval: 1m
    external_labels: { docs: "http://docs" }
    input_series:
      - { series: 'slotpool_node_disk_size_bytes{node="n1"}', values: 100x30 }
      - { series: 'slotpool_node_disk_free_bytes{node="n1"}', values: 50x9 5x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: SlotpoolDiskLow
      - eval_time: 25m
        alertname: SlotpoolDiskLow
        exp_alerts:
          - exp_labels: { severity: warning, node: n1 }
            exp_annotations:
              summary: Node n1 has under 10% of its disk free.
              runbook_url: "http://docs/operations.md#slotpooldisklow"
