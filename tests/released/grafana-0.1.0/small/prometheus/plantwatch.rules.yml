# Written by `plantwatch dashboards`, which replaces this file.
groups:
- name: plantwatch
  interval: 10s
  rules:
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="sum", output="now"} > 1.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7eab1153d281"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7eab1153d281"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: warning
      rule: 7eab1153d281
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sum above'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_value{monitor="sum", output="now"} < -1.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="41a38eee857c"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="41a38eee857c"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: warning
      rule: 41a38eee857c
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sum below'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_label{monitor="sign", output="label", label=~"up"} == 1)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="1fdc86f66813"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="1fdc86f66813"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: critical
      rule: 1fdc86f66813
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sign is'
      description: '{{ range printf "plantwatch_label{asset=%q, monitor=%q, output=%q} == 1" $labels.asset $labels.monitor "label" | query }}It is {{ .Labels.label }}.{{ else }}No data now.{{ end }}'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_label{monitor="sign", output="label", label!~"up"} == 1)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7245c430a600"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7245c430a600"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: info
      rule: 7245c430a600
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sign is not'
      description: '{{ range printf "plantwatch_label{asset=%q, monitor=%q, output=%q} == 1" $labels.asset $labels.monitor "label" | query }}It is {{ .Labels.label }}.{{ else }}No data now.{{ end }}'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_forecast_extreme{monitor="ahead", output="a", extreme="max"} > 3.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="553b8e83bb23"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="553b8e83bb23"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: warning
      rule: 553b8e83bb23
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: ahead above'
  - alert: EquipmentAbnormal
    expr: |-
      max by (asset, monitor) (
        (plantwatch_forecast_extreme{monitor="ahead", output="a", extreme="min"} < -3.0)
        or ((ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="4cca465407ca"} unless on (asset, monitor) plantwatch_monitor_quality) and on () (up{job="plantwatch"} == 0 or absent(up{job="plantwatch"})))
        or (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="4cca465407ca"} and on (asset, monitor) plantwatch_monitor_reason{reason=~"gap|warming_up|model_error|expired|heat_imbalance|temperature_cross|stale|frozen|clock_skew|bad_input|link_down"})
      )
    for: 0s
    labels:
      severity: warning
      rule: 4cca465407ca
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: ahead below'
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
      version: v8136c2c64a0b
