# promtool test rules deploy/prometheus/rules_test.yml
# Beside the host that has the problem, a test has near misses that must stay quiet.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a dead daemon is reported, a restart is not
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwatch", instance="gpu-1"}', values: 1 0x10}
      - {series: 'up{job="gpuwatch", instance="gpu-2"}', values: 1 0 0 0 0 1x6}
      - {series: 'up{job="node", instance="gpu-3"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwatchDown}
      - {eval_time: 11m, alertname: GpuwatchNotScraped}
      - eval_time: 6m
        alertname: GpuwatchDown
        exp_alerts:
          - exp_labels: {job: gpuwatch, instance: gpu-1, severity: critical}
            exp_annotations:
              summary: gpuwatch doesn't answer Prometheus
              fix: Run `systemctl status gpuwatch` there. If it is running, Prometheus's Targets page has the error.

  - name: a scrape job under another name is reported
    interval: 1m
    input_series:
      - {series: 'up{job="gpus", instance="gpu-1"}', values: 1x11}
    alert_rule_test:
      - eval_time: 11m
        alertname: GpuwatchNotScraped
        exp_alerts:
          - exp_labels: {job: gpuwatch, severity: warning}
            exp_annotations:
              summary: Prometheus has no target in the job gpuwatch, so a dead host would go unnoticed
              fix: Name the scrape job gpuwatch, and list the hosts in it.

  - name: sampling that stopped or never began is stale, a wrong clock or a dead daemon is not
    interval: 1m
    input_series:
      - {series: 'gpuwatch_build_info{instance="gpu-1"}', values: 1x10}
      - {series: 'gpuwatch_last_sample_timestamp_seconds{instance="gpu-1"}', values: 0 60 120x8}
      - {series: 'gpuwatch_build_info{instance="never-sampled"}', values: _x5 1x5}
      - {series: 'gpuwatch_build_info{instance="slow-clock"}', values: 1x10}
      - {series: 'gpuwatch_last_sample_timestamp_seconds{instance="slow-clock"}', values: -9000+60x10}
      - {series: 'gpuwatch_build_info{instance="dead"}', values: 1 1 stale}
      - {series: 'gpuwatch_last_sample_timestamp_seconds{instance="dead"}', values: 0 60 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuwatchSamplesStale}
      - eval_time: 8m
        alertname: GpuwatchSamplesStale
        exp_alerts:
          - exp_labels: {instance: gpu-1, severity: critical}
            exp_annotations: &stale
              summary: gpuwatch answers, but has stopped sampling
              fix: Read `journalctl -u gpuwatch` there, then run `systemctl restart gpuwatch`.
          - exp_labels: {instance: never-sampled, severity: critical}
            exp_annotations: *stale

  - name: delivery fails when nothing gets through or the outbox is stuck, not when a retry works
    interval: 1m
    input_series:
      - {series: 'gpuwatch_notification_attempts_total{instance="gpu-1", destination="slack"}', values: 0+1x20}
      - {series: 'gpuwatch_notification_failures_total{instance="gpu-1", destination="slack"}', values: 0+1x20}
      - {series: 'gpuwatch_outbox_oldest_age_seconds{instance="gpu-1", destination="slack"}', values: 0+60x20}
      - {series: 'gpuwatch_outbox_oldest_age_seconds{instance="stuck", destination="slack"}', values: 0+60x20}
      - {series: 'gpuwatch_notification_attempts_total{instance="flaky", destination="slack"}', values: 0+2x20}
      - {series: 'gpuwatch_notification_failures_total{instance="flaky", destination="slack"}', values: 0+1x20}
      - {series: 'gpuwatch_notification_attempts_total{instance="quiet", destination="slack"}', values: 3x20}
      - {series: 'gpuwatch_notification_failures_total{instance="quiet", destination="slack"}', values: 3x20}
    alert_rule_test:
      - eval_time: 7m
        alertname: GpuwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {instance: gpu-1, destination: slack, severity: warning}
            exp_annotations: &undelivered
              summary: gpuwatch's messages aren't reaching slack
              fix: "`journalctl -u gpuwatch` there has the destination's answer."
      - eval_time: 17m
        alertname: GpuwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {instance: gpu-1, destination: slack, severity: warning}
            exp_annotations: *undelivered
          - exp_labels: {instance: stuck, destination: slack, severity: warning}
            exp_annotations: *undelivered

  - name: a dropped message is reported for an hour
    interval: 1m
    input_series:
      - {series: 'gpuwatch_outbox_dropped_total{instance="gpu-1", destination="slack", reason="expired"}', values: 0 0 1x70}
      - {series: 'gpuwatch_outbox_dropped_total{instance="gpu-2", destination="slack", reason="expired"}', values: 4x72}
    alert_rule_test:
      - {eval_time: 65m, alertname: GpuwatchMessagesDropped}
      - eval_time: 3m
        alertname: GpuwatchMessagesDropped
        exp_alerts:
          - exp_labels: {instance: gpu-1, destination: slack, reason: expired, severity: warning}
            exp_annotations:
              summary: gpuwatch has given up on messages to slack (expired)
              fix: The alerts themselves are kept, on gpuwatch's page. `journalctl -u gpuwatch` there says what went wrong.

  - name: trouble inside the daemon is reported when it lasts
    interval: 1m
    input_series:
      - {series: 'gpuwatch_rule_errors_total{instance="gpu-1", kind="starved_gpu"}', values: 0+12x20}
      - {series: 'gpuwatch_rule_errors_total{instance="gpu-2", kind="starved_gpu"}', values: 0 1x19}
      - {series: 'gpuwatch_store_up{instance="gpu-1"}', values: 0x20}
      - {series: 'gpuwatch_store_up{instance="gpu-2"}', values: 1x10 0x9}
      - {series: 'gpuwatch_config_last_reload_successful{instance="gpu-1"}', values: 0x20}
      - {series: 'gpuwatch_config_last_reload_successful{instance="gpu-2"}', values: 1x10 0x9}
    alert_rule_test:
      - eval_time: 17m
        alertname: GpuwatchRuleFailing
        exp_alerts:
          - exp_labels: {instance: gpu-1, kind: starved_gpu, severity: warning}
            exp_annotations:
              summary: gpuwatch's rule starved_gpu keeps failing, so its alerts may be missed
              fix: This is a bug in gpuwatch. Report it with the traceback from `journalctl -u gpuwatch`.
      - eval_time: 17m
        alertname: GpuwatchStoreFailing
        exp_alerts:
          - exp_labels: {instance: gpu-1, severity: warning}
            exp_annotations:
              summary: gpuwatch can't write its state, and would lose silences and history at a restart
              fix: Check the free space and the permissions of its state folder.
      - eval_time: 17m
        alertname: GpuwatchReloadRefused
        exp_alerts:
          - exp_labels: {instance: gpu-1, severity: warning}
            exp_annotations:
              summary: gpuwatch refused its new config, and would not start with it
              fix: Mend what `journalctl -u gpuwatch` names there, then run `systemctl reload gpuwatch`.

  - name: the fleet's figures add hosts up, and a MIG slice is not one more card
    interval: 1m
    input_series:
      - {series: 'gpuwatch_gpu_info{instance="gpu-1", uuid="GPU-a"}', values: 1x70}
      - {series: 'gpuwatch_gpu_info{instance="gpu-1", uuid="GPU-b"}', values: 1x70}
      - {series: 'gpuwatch_gpu_info{instance="gpu-2", uuid="GPU-c"}', values: 1x70}
      - {series: 'gpuwatch_gpu_info{instance="gpu-2", uuid="GPU-d"}', values: 1x70}
      - {series: 'gpuwatch_gpu_info{instance="gpu-2", uuid="MIG-e", slice_of="GPU-d"}', values: 1x70}
      - {series: 'gpuwatch_gpu_state{instance="gpu-1", uuid="GPU-a", state="held"}', values: 1x70}
      - {series: 'gpuwatch_gpu_state{instance="gpu-1", uuid="GPU-b", state="held"}', values: 0x70}
      - {series: 'gpuwatch_gpu_state{instance="gpu-2", uuid="GPU-c", state="held"}', values: 1x70}
      - {series: 'gpuwatch_wasted_gpu_seconds_total{instance="gpu-1", kind="stalled_job", user="user1000"}', values: 0+60x70}
      - {series: 'gpuwatch_wasted_gpu_seconds_total{instance="gpu-2", kind="stalled_job", user="user1000"}', values: 0+60x70}
    promql_expr_test:
      - expr: state:gpuwatch_gpu_state:sum
        eval_time: 70m
        exp_samples: [{labels: 'state:gpuwatch_gpu_state:sum{state="held"}', value: 2}]
      - expr: round(kind_user:gpuwatch_wasted_gpu_seconds:rate1h, 0.01)
        eval_time: 70m
        exp_samples: [{labels: '{kind="stalled_job", user="user1000"}', value: 2}]
      - expr: round(fleet:gpuwatch_wasted_gpus:ratio_rate1h, 0.01)
        eval_time: 70m
        exp_samples: [{labels: "{}", value: 0.5}]

  - name: a fleet that wastes nothing has a ratio of 0
    interval: 1m
    input_series:
      - {series: 'gpuwatch_gpu_info{instance="gpu-1", uuid="GPU-a"}', values: 1x5}
    promql_expr_test:
      - expr: fleet:gpuwatch_wasted_gpus:ratio_rate1h
        eval_time: 5m
        exp_samples: [{labels: "fleet:gpuwatch_wasted_gpus:ratio_rate1h", value: 0}]

  - name: fleet waste needs a large share and many GPUs, both for an hour
    interval: 1m
    input_series:
      # Three spells: few GPUs, then a small share, then neither.
      - {series: "fleet:gpuwatch_wasted_gpus:ratio_rate1h", values: 0.9x69 0.1x69 0.25x69}
      - {series: 'kind_user:gpuwatch_wasted_gpu_seconds:rate1h{kind="stalled_job"}', values: 7x69 16x69 16x69}
    alert_rule_test:
      - {eval_time: 69m, alertname: GpuwatchFleetWaste}
      - {eval_time: 139m, alertname: GpuwatchFleetWaste}
      - {eval_time: 195m, alertname: GpuwatchFleetWaste}
      - eval_time: 205m
        alertname: GpuwatchFleetWaste
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 25% of the fleet's GPU time was wasted in the last hour
              fix: The Fleet dashboard ranks the waste by user, kind and host.
