# What no single gpuwatch can report: that it is dead, that its messages don't arrive, and how the whole fleet does.
# gpuwatch sends the alerts about jobs and GPUs itself. No rule repeats them, so nobody hears of one twice.
groups:
  - name: gpuwatch-fleet
    rules:
      - record: state:gpuwatch_gpu_state:sum
        expr: sum by (state) (gpuwatch_gpu_state)

      # GPU-seconds a second: how many GPUs were wasted, on average over the hour.
      - record: kind_user:gpuwatch_wasted_gpu_seconds:rate1h
        expr: sum by (kind, user) (rate(gpuwatch_wasted_gpu_seconds_total[1h]))

      - record: fleet:gpuwatch_wasted_gpus:ratio_rate1h
        expr: |
          (sum(kind_user:gpuwatch_wasted_gpu_seconds:rate1h) or vector(0))
          / count(last_over_time(gpuwatch_gpu_info{slice_of=""}[1h]))

      # One job's waste has its own alert, so this one needs more than a box's worth of GPUs.
      - alert: GpuwatchFleetWaste
        expr: fleet:gpuwatch_wasted_gpus:ratio_rate1h > 0.2 and sum(kind_user:gpuwatch_wasted_gpu_seconds:rate1h) > 8
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the fleet's GPU time was wasted in the last hour"
          fix: The Fleet dashboard ranks the waste by user, kind and host.

  - name: gpuwatch-daemon
    rules:
      - alert: GpuwatchDown
        expr: up{job="gpuwatch"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gpuwatch doesn't answer Prometheus
          fix: Run `systemctl status gpuwatch` there. If it is running, Prometheus's Targets page has the error.

      - alert: GpuwatchNotScraped
        expr: absent(up{job="gpuwatch"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job gpuwatch, so a dead host would go unnoticed
          fix: Name the scrape job gpuwatch, and list the hosts in it.

      # Asks whether the timestamp moves, not how old it is, so a host's wrong clock doesn't matter.
      - alert: GpuwatchSamplesStale
        expr: gpuwatch_build_info unless on (job, instance) changes(gpuwatch_last_sample_timestamp_seconds[3m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: gpuwatch answers, but has stopped sampling
          fix: Read `journalctl -u gpuwatch` there, then run `systemctl restart gpuwatch`.

      # Either every attempt fails, or a message has waited too long.
      - alert: GpuwatchDeliveryFailing
        expr: |
          increase(gpuwatch_notification_failures_total[15m]) > 0
            and increase(gpuwatch_notification_failures_total[15m]) >= increase(gpuwatch_notification_attempts_total[15m])
          or gpuwatch_outbox_oldest_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: gpuwatch's messages aren't reaching {{ $labels.destination }}
          fix: "`journalctl -u gpuwatch` there has the destination's answer."

      - alert: GpuwatchMessagesDropped
        expr: increase(gpuwatch_outbox_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: gpuwatch has given up on messages to {{ $labels.destination }} ({{ $labels.reason }})
          fix: The alerts themselves are kept, on gpuwatch's page. `journalctl -u gpuwatch` there says what went wrong.

      - alert: GpuwatchRuleFailing
        expr: increase(gpuwatch_rule_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuwatch's rule {{ $labels.kind }} keeps failing, so its alerts may be missed
          fix: This is a bug in gpuwatch. Report it with the traceback from `journalctl -u gpuwatch`.

      - alert: GpuwatchStoreFailing
        expr: gpuwatch_store_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuwatch can't write its state, and would lose silences and history at a restart
          fix: Check the free space and the permissions of its state folder.

      - alert: GpuwatchReloadRefused
        expr: gpuwatch_config_last_reload_successful == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuwatch refused its new config, and would not start with it
          fix: Mend what `journalctl -u gpuwatch` names there, then run `systemctl reload gpuwatch`.
