route:
  receiver: operators
  # Many points departing together are one event, and so one message.
  group_by: [alertname, site]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - matchers: [severity="critical"]
      repeat_interval: 1h

inhibit_rules:
  - source_matchers: [alertname="DamstreamDown"]
    target_matchers: [alertname="DamstreamWorkerDown"]

receivers:
  # Nobody is told anything until this receiver has an integration. For example:
  - name: operators
    # email_configs:
    #   - to: duty-engineer@example.org
    #     from: damstream@example.org
    #     smarthost: mail.example.org:587
    #     send_resolved: true
