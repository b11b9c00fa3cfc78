# Alerts on the service itself. The dams' alarms do not pass through Prometheus: workers send them to Alertmanager.
# Each alert's name has one severity. Otherwise Alertmanager's stock inhibition rule would let one site's mute another's.
groups:
  - name: damstream
    rules:
      - alert: DamstreamDown
        expr: absent(up{job="damstream"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No damstream worker answers, so no reading is scored and no alarm is raised.

      - alert: DamstreamWorkerDown
        expr: up{job="damstream"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker {{ $labels.instance }} does not answer.

      - alert: DamstreamStalled
        expr: damstream_healthy == 0 or (damstream_lag_messages > 0 and rate(damstream_messages_total[5m]) == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The worker {{ $labels.instance }} is running but not scoring; see its /healthz.

      - alert: DamstreamLagging
        # Counted in time and not in messages, so that it means the same for one dam and for a fleet.
        expr: damstream_lag_messages / (rate(damstream_messages_total[5m]) > 0) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The worker {{ $labels.instance }} is over two minutes behind its input, so alarms are late.

      - alert: DamstreamNoFreshModel
        # Not the model's age: a dam that is read monthly rightly keeps its model for a month.
        expr: max by (site) (damstream_refresh_due == 1 or damstream_refresh_problem == 1)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: A new model for {{ $labels.site }} is overdue, has failed or was refused; its page says why.

      - alert: DamstreamNoModel
        expr: max by (site) (damstream_fitted_points == 0 and damstream_points > 0)
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: No point of {{ $labels.site }} has a model, so departures go unseen. Send its history.

      - alert: DamstreamAlarmsUndelivered
        expr: max by (site, sink) (damstream_notify_failing == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Alarms of {{ $labels.site }} have not reached {{ $labels.sink }} for five minutes.

      - alert: DamstreamAlarmsDelayed
        # Long, because a healthy e-mail or SMS route holds alarms back for some minutes, to send them together.
        expr: max by (site, sink) (damstream_notify_backlog > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Alarms of {{ $labels.site }} have been queued for {{ $labels.sink }} for half an hour.

      - alert: DamstreamSiteSetAside
        expr: max by (site) (damstream_site_set_aside == 1)
        labels: {severity: critical}
        annotations:
          summary: The stored state of {{ $labels.site }} cannot be used, so only its limits are checked. Rebuild it.

      - alert: DamstreamArchiveDown
        expr: damstream_archive_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gets no answer from the archive, so readings wait and only their limits are checked."

      - alert: DamstreamRewindStuck
        expr: max by (site) (damstream_rewinds_pending > 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Late or corrected readings of {{ $labels.site }} have waited an hour to be taken in.

      - alert: DamstreamDataAtRisk
        expr: max by (kind) (damstream_warning{kind!="site_set_aside"} == 1)
        labels: {severity: critical}
        annotations:
          summary: Data was lost or may be ({{ $labels.kind }}); /healthz has the details.

      - alert: DamstreamGatewayDown
        expr: up{job="damstream-gateway"} == 0 or min without (link) (damstream_gateway_link_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway {{ $labels.instance }} is down or has lost a link, so readings are not getting through.

      - alert: DamstreamInputMissed
        expr: damstream_gateway_link_warnings > 0
        labels: {severity: warning}
        annotations:
          summary: Readings from {{ $labels.link }} were missed or cannot be read; see /healthz of {{ $labels.instance }}.
