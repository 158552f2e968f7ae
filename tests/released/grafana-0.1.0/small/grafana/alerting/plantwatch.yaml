# Written by `plantwatch dashboards`, which replaces this file.
apiVersion: 1
groups:
- orgId: 1
  name: plantwatch
  folder: plantwatch
  interval: 10s
  rules:
  - uid: plantwatch-7eab1153d281
    title: 'sum: now above 1 (7eab11)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sum above'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7eab1153d281"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-41a38eee857c
    title: 'sum: now below -1 (41a38e)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sum below'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="41a38eee857c"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-1fdc86f66813
    title: 'sign: label is up (1fdc86)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sign is'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="1fdc86f66813"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-7245c430a600
    title: 'sign: label is not up (7245c4)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: sign is not'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="7245c430a600"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: info
  - uid: plantwatch-553b8e83bb23
    title: 'ahead: a above 3 (553b8e)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: ahead above'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="553b8e83bb23"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-4cca465407ca
    title: 'ahead: a below -3 (4cca46)'
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: ahead below'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="EquipmentAbnormal", alertstate="firing", rule="4cca465407ca"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-MonitorBlind
    title: Monitor blind
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }} gives no result; the status page says why'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="MonitorBlind", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-ManyMonitorsBlind
    title: Many monitors blind
    annotations:
      summary: 5 or more monitors give no result{{ with $labels.link }}, though source {{ . }} is connected{{ end }}; the status page says why
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="ManyMonitorsBlind", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-LinkDown
    title: Link down
    annotations:
      summary: The {{ $labels.kind }} {{ $labels.link }} is down; the status page says why
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="LinkDown", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-PlantwatchDown
    title: plantwatch down
    annotations:
      summary: plantwatch does not answer{{ with $labels.instance }} at {{ . }}{{ end }}; its monitors are blind
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="PlantwatchDown", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: critical
  - uid: plantwatch-InputsDrifted
    title: Inputs drifted
    annotations:
      summary: '{{ $labels.asset }} {{ $labels.monitor }}: its inputs have left the training data behind; if the sensors are sound, retrain on recent history'
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="InputsDrifted", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: info
  - uid: plantwatch-ReloadRefused
    title: Reload refused
    annotations:
      summary: plantwatch at {{ $labels.instance }} runs its old config, as the new one was refused
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="ReloadRefused", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-StateNotSaved
    title: State not saved
    annotations:
      summary: plantwatch at {{ $labels.instance }} cannot write its state; check the disk
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="StateNotSaved", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-TicksSkipped
    title: Ticks skipped
    annotations:
      summary: plantwatch at {{ $labels.instance }} keeps skipping ticks; give it more CPU, or shard it
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="TicksSkipped", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-DataDropped
    title: Data dropped
    annotations:
      summary: plantwatch at {{ $labels.instance }} has dropped samples or results; see its log
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: max without (alertname, alertstate, rule, severity) (ALERTS{alertname="DataDropped", alertstate="firing"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 0s
    noDataState: OK
    execErrState: KeepLast
    labels:
      severity: warning
  - uid: plantwatch-RulesNotRunning
    title: Rules not running
    annotations:
      summary: Prometheus does not answer, or has not loaded the plantwatch.rules.yml that goes with these rules
    data:
    - refId: A
      datasourceUid: plantwatch-prometheus
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: A
        expr: absent(plantwatch:rules{version="v8136c2c64a0b"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 60
        to: 0
      model:
        refId: B
        type: threshold
        expression: A
        conditions:
        - evaluator:
            type: gt
            params:
            - 0
    condition: B
    for: 2m
    noDataState: OK
    execErrState: Alerting
    labels:
      severity: critical
deleteRules: []
