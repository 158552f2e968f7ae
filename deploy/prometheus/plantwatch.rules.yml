# Written by `plantwatch dashboards`, which replaces this file.
groups:
- name: plantwatch
  interval: 10s
  rules:
  - alert: EquipmentAbnormal
    expr: |-
      max by (instance, asset, monitor, summary, value, signals, event) (
        (plantwatch_alert{severity="critical"})
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="critical"} unless on (instance) plantwatch_reload_ok) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
      )
    for: 0s
    labels:
      severity: critical
      rule: critical
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
  - alert: EquipmentAbnormal
    expr: |-
      max by (instance, asset, monitor, summary, value, signals, event) (
        (plantwatch_alert{severity="warning"})
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="warning"} unless on (instance) plantwatch_reload_ok) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
      )
    for: 0s
    labels:
      severity: warning
      rule: warning
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
  - alert: EquipmentAbnormal
    expr: |-
      max by (instance, asset, monitor, summary, value, signals, event) (
        (plantwatch_alert{severity="info"})
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="info"} unless on (instance) plantwatch_reload_ok) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
      )
    for: 0s
    labels:
      severity: info
      rule: info
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: {{ $labels.summary }}{{ with $labels.signals }}; signals: {{ . }}{{ end }}'
      description: http://localhost:9469/?event={{ $labels.event }}
  - alert: MonitorBlind
    expr: |-
      max by (asset, monitor) (
        (plantwatch_monitor_reason{reason=~"gap|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"} unless on (instance, link) plantwatch_link_up{kind="source"} == 0 unless on (link) count by (link) (plantwatch_monitor_reason{reason=~"gap|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"} unless on (instance, link) plantwatch_link_up{kind="source"} == 0) >= 5)
        or ((ALERTS{alertname="MonitorBlind", alertstate="firing"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="MonitorBlind", alertstate="firing"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }} gives no result; the status page says why'
      description: '{{ range printf "plantwatch_monitor_reason{asset=%q, monitor=%q} == 1" $labels.asset $labels.monitor | query }}{{ .Labels.reason }} {{ .Labels.signal }}{{ else }}No data now.{{ end }}'
  - alert: ManyMonitorsBlind
    expr: |-
      max by (link) (
        (count by (link) (plantwatch_monitor_reason{reason=~"gap|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"} unless on (instance, link) plantwatch_link_up{kind="source"} == 0) >= 5)
        or ((ALERTS{alertname="ManyMonitorsBlind", alertstate="firing"} unless on (link) plantwatch_link_up) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
      )
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: 5 or more monitors give no result{{ with $labels.link }}, though source {{ . }} is connected{{ end }}; the status page says why
  - alert: LinkDown
    expr: |-
      max by (kind, link) (
        (plantwatch_link_up == 0)
        or ((ALERTS{alertname="LinkDown", alertstate="firing"} unless on (kind, link) plantwatch_link_up) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
      )
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: The {{ $labels.kind }} {{ $labels.link }} is down; the status page says why
  - alert: PlantwatchDown
    expr: up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: plantwatch does not answer{{ with $labels.instance }} at {{ . }}{{ end }}; its monitors are blind
  - alert: InputsDrifted
    expr: |-
      max by (asset, monitor) (
        (plantwatch_monitor_drift > 3 unless on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down|not_applicable"})
        or ((ALERTS{alertname="InputsDrifted", alertstate="firing"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="InputsDrifted", alertstate="firing"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 1h
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: its inputs have left the training data behind; check the sensors'
  - alert: RetrainingDue
    expr: |-
      max by (asset, monitor) (
        (plantwatch_retraining_due == 1)
        or ((ALERTS{alertname="RetrainingDue", alertstate="firing"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="RetrainingDue", alertstate="firing"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: retraining is due; the status page says why'
  - alert: ReloadRefused
    expr: plantwatch_reload_ok == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: plantwatch at {{ $labels.instance }} runs its old config, as the new one was refused
  - alert: StateNotSaved
    expr: increase(plantwatch_state_errors_total[10m]) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: plantwatch at {{ $labels.instance }} cannot write its state; check the disk
  - alert: TicksSkipped
    expr: sum by (instance) (increase(plantwatch_skipped_ticks_total[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: plantwatch at {{ $labels.instance }} keeps skipping ticks; give it more CPU, or shard it
  - alert: DataDropped
    expr: sum by (instance) (increase(plantwatch_link_events_total{event=~"dropped|gaps"}[10m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: plantwatch at {{ $labels.instance }} has dropped samples or results; see its log
  - record: plantwatch:rules
    expr: vector(1)
    labels:
      version: v943deab3ad66
