# For `promtool test rules`. Each case has a series that must fire and one, alike, that must not.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1m

tests:
  - name: one worker goes, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="damstream", instance="a"}', values: 1 0x30}
      - {series: 'up{job="damstream", instance="b"}', values: 1 0 1x18 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: DamstreamDown}
      - eval_time: 10m
        alertname: DamstreamWorkerDown
        exp_alerts:
          - exp_labels: {severity: warning, job: damstream, instance: a}
            exp_annotations: {summary: The worker a does not answer.}
      - eval_time: 24m
        alertname: DamstreamDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No damstream worker answers, so no reading is scored and no alarm is raised."}

  - name: workers that are stuck, unhealthy, idle, far behind, and busy but keeping up
    interval: 1m
    input_series:
      - {series: 'damstream_lag_messages{instance="stuck"}', values: 3x20}
      - {series: 'damstream_messages_total{instance="stuck"}', values: 50x20}
      - {series: 'damstream_healthy{instance="unhealthy"}', values: 0x20}
      - {series: 'damstream_healthy{instance="idle"}', values: 1x20}
      - {series: 'damstream_lag_messages{instance="idle"}', values: 0x20}
      - {series: 'damstream_messages_total{instance="idle"}', values: 50x20}
      - {series: 'damstream_lag_messages{instance="behind"}', values: 500x20}
      - {series: 'damstream_messages_total{instance="behind"}', values: 0+60x20}
      - {series: 'damstream_lag_messages{instance="busy"}', values: 50000x20}
      - {series: 'damstream_messages_total{instance="busy"}', values: 0+600000x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: DamstreamStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck}
            exp_annotations: {summary: The worker stuck is running but not scoring; see its /healthz.}
          - exp_labels: {severity: critical, instance: unhealthy}
            exp_annotations: {summary: The worker unhealthy is running but not scoring; see its /healthz.}
      - eval_time: 15m
        alertname: DamstreamLagging
        exp_alerts:
          - exp_labels: {severity: warning, instance: behind}
            exp_annotations: {summary: "The worker behind is over two minutes behind its input, so alarms are late."}

  - name: models that are overdue across a handover, refused, refreshed in time, and absent
    interval: 4m
    input_series:
      - {series: 'damstream_refresh_due{site="overdue", instance="a"}', values: 1x15 stale}
      - {series: 'damstream_refresh_due{site="overdue", instance="b"}', values: _x15 1x30}
      - {series: 'damstream_refresh_problem{site="refused"}', values: 1x45}
      - {series: 'damstream_refresh_due{site="fine"}', values: 1x3 0x30 1x10}
      - {series: 'damstream_points{site="bare"}', values: 6x400}
      - {series: 'damstream_fitted_points{site="bare"}', values: 0x400}
      - {series: 'damstream_points{site="fine"}', values: 6x400}
      - {series: 'damstream_fitted_points{site="fine"}', values: 0x20 6x380}
    alert_rule_test:
      - eval_time: 150m
        alertname: DamstreamNoFreshModel
        exp_alerts:
          - exp_labels: {severity: warning, site: overdue}
            exp_annotations: {summary: "A new model for overdue is overdue, has failed or was refused; its page says why."}
          - exp_labels: {severity: warning, site: refused}
            exp_annotations: {summary: "A new model for refused is overdue, has failed or was refused; its page says why."}
      - eval_time: 25h
        alertname: DamstreamNoModel
        exp_alerts:
          - exp_labels: {severity: warning, site: bare}
            exp_annotations: {summary: "No point of bare has a model, so departures go unseen. Send its history."}

  - name: a dead sink beside one that catches up, lost state, and gateways in trouble
    interval: 1m
    input_series:
      - {series: 'damstream_notify_failing{site="dam", sink="webhook"}', values: 1x10}
      - {series: 'damstream_notify_failing{site="dam", sink="kafka"}', values: 1 1 1 0 0 1 1 1}
      - {series: 'damstream_notify_backlog{site="dam", sink="webhook"}', values: 2x40}
      - {series: 'damstream_notify_backlog{site="dam", sink="mail"}', values: 9x15 0 4x25}
      - {series: 'damstream_site_set_aside{site="damaged"}', values: 1x10}
      - {series: 'damstream_site_set_aside{site="dam"}', values: 0x10}
      - {series: 'damstream_warning{kind="site_set_aside"}', values: 1x10}
      - {series: 'damstream_gateway_link_warnings{instance="fine", link="mqtt"}', values: 2x10}
      - {series: 'damstream_gateway_link_warnings{instance="fine", link="kafka"}', values: 0x10}
      - {series: 'damstream_warning{kind="state_lost"}', values: 1x10}
      - {series: 'damstream_warning{kind="input_lost"}', values: 0x10}
      - {series: 'up{job="damstream-gateway", instance="gone"}', values: 0x10}
      - {series: 'damstream_gateway_link_up{instance="cut", link="kafka"}', values: 1x10}
      - {series: 'damstream_gateway_link_up{instance="cut", link="mqtt"}', values: 0x10}
      - {series: 'damstream_gateway_link_up{instance="fine", link="kafka"}', values: 1x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: DamstreamAlarmsUndelivered
        exp_alerts:
          - exp_labels: {severity: critical, site: dam, sink: webhook}
            exp_annotations: {summary: Alarms of dam have not reached webhook for five minutes.}
      - eval_time: 35m
        alertname: DamstreamAlarmsDelayed
        exp_alerts:
          - exp_labels: {severity: warning, site: dam, sink: webhook}
            exp_annotations: {summary: Alarms of dam have been queued for webhook for half an hour.}
      - eval_time: 1m
        alertname: DamstreamSiteSetAside
        exp_alerts:
          - exp_labels: {severity: critical, site: damaged}
            exp_annotations: {summary: "The stored state of damaged cannot be used, so only its limits are checked. Rebuild it."}
      - eval_time: 1m
        alertname: DamstreamInputMissed
        exp_alerts:
          - exp_labels: {severity: warning, instance: fine, link: mqtt}
            exp_annotations: {summary: Readings from mqtt were missed or cannot be read; see /healthz of fine.}
      - eval_time: 1m
        alertname: DamstreamDataAtRisk
        exp_alerts:
          - exp_labels: {severity: critical, kind: state_lost}
            exp_annotations: {summary: Data was lost or may be (state_lost); /healthz has the details.}
      - eval_time: 7m
        alertname: DamstreamGatewayDown
        exp_alerts:
          - exp_labels: {severity: critical, job: damstream-gateway, instance: gone}
            exp_annotations: {summary: "The gateway gone is down or has lost a link, so readings are not getting through."}
          - exp_labels: {severity: critical, instance: cut}
            exp_annotations: {summary: "The gateway cut is down or has lost a link, so readings are not getting through."}

  - name: an archive that is down and one that blinks; a rewind that is stuck and one that ends
    interval: 1m
    input_series:
      - {series: 'damstream_archive_up{instance="down"}', values: 0x70}
      - {series: 'damstream_archive_up{instance="blinks"}', values: 1 1 0 0 1x66}
      - {series: 'damstream_rewinds_pending{site="stuck"}', values: 3x70}
      - {series: 'damstream_rewinds_pending{site="busy"}', values: 3x30 0 3x38}
    alert_rule_test:
      - eval_time: 3m
        alertname: DamstreamArchiveDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: down}
            exp_annotations: {summary: "down gets no answer from the archive, so readings wait and only their limits are checked."}
      - eval_time: 65m
        alertname: DamstreamRewindStuck
        exp_alerts:
          - exp_labels: {severity: warning, site: stuck}
            exp_annotations: {summary: Late or corrected readings of stuck have waited an hour to be taken in.}
