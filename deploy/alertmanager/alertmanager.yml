# One Slack message for a job, however many hosts it runs on. Hosts that push here must not set [slack] too.
templates:
  - slack.tmpl

route:
  # Prometheus's rules: ten dead hosts are one message.
  receiver: slack
  group_by: [alertname]
  group_wait: 1m
  group_interval: 10m
  repeat_interval: 24h
  routes:
    - matchers: [severity="info"]
      receiver: nobody  # listed and searchable, but not worth an interruption

    # gpuwatch's own alerts. A Slurm job has the same subject on every host, even where the diagnoses differ.
    - matchers: [source="gpuwatch"]
      group_by: [subject]
      routes:
        - matchers: [severity="critical"]
          group_wait: 10s
          repeat_interval: 4h

receivers:
  - name: nobody
  - name: slack
    slack_configs:
      - api_url_file: /etc/prometheus/slack_webhook_url  # keep it absolute: 0.25 looks in its working folder
        send_resolved: true
        color: '{{ template "gpuwatch.color" . }}'
        title: '{{ template "gpuwatch.title" . }}'
        text: '{{ template "gpuwatch.text" . }}'
        footer: '{{ template "gpuwatch.footer" . }}'
        fallback: '{{ template "gpuwatch.title" . }}'  # the default would pass labels on unescaped
        mrkdwn_in: [text]
