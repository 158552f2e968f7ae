# Written by `plantwatch dashboards`, which replaces this file.
groups:
- name: plantwatch
  interval: 10s
  rules:
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_label{monitor="transient", output="label", label!~"steady|load_change"} == 1)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e6cd054a0c6d"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e6cd054a0c6d"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 10s
    labels:
      severity: critical
      rule: e6cd054a0c6d
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: label is not steady or load_change for 10s'
      description: '{{ range printf "plantwatch_label{asset=%q, monitor=%q, output=%q} == 1" $labels.asset $labels.monitor "label" | query }}It is {{ .Labels.label }}.{{ else }}No data now.{{ end }}'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="forecast", asset=~"unit1|unit2", output="pressure_time_to_limit"} < 30.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="0a67f63b4cc8"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="0a67f63b4cc8"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: critical
      rule: 0a67f63b4cc8
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: pressure_time_to_limit below 30'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="regime", output="deviation"} > 3.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e8f037aa0cc2"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e8f037aa0cc2"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 30s
    labels:
      severity: warning
      rule: e8f037aa0cc2
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: deviation above 3 for 30s'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="performance", output="days_to_cleaning"} < 14.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="a154e7932e23"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="a154e7932e23"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: warning
      rule: a154e7932e23
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: Plan a cleaning'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="fly_ash", output="carbon"} > 3.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e167d32de61c"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="e167d32de61c"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 30m
    labels:
      severity: warning
      rule: e167d32de61c
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: carbon above 3 for 30min'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_label{monitor="water", output="discharge", label=~"over_limit"} == 1)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="95a0426e5d61"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="95a0426e5d61"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: critical
      rule: 95a0426e5d61
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: discharge is over_limit'
      description: '{{ range printf "plantwatch_label{asset=%q, monitor=%q, output=%q} == 1" $labels.asset $labels.monitor "discharge" | query }}It is {{ .Labels.label }}.{{ else }}No data now.{{ end }}'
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
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: its inputs have left the training data behind; if the sensors are sound, retrain on recent history'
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
    expr: sum by (instance) (increase(plantwatch_link_events_total{event="dropped"}[10m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: plantwatch at {{ $labels.instance }} has dropped samples or results; see its log
  - record: plantwatch:rules
    expr: vector(1)
    labels:
      version: vfd5cdd60fd30
