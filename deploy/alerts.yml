# Prometheus alert rules. Every Skillward process gives the same totals, so `max` keeps several targets from adding up.
groups:
  - name: skillward
    rules:
      - record: skill:calls:increase5m
        expr: sum by (skill) (max by (skill, version, status_code) (increase(skill_calls_total[5m])))
      - record: skill:errors:increase5m
        expr: sum by (skill, error_type) (max by (skill, version, error_type) (increase(skill_errors_total[5m])))

      - alert: SkillwardDown
        expr: absent(skillward_counting_lag_seconds)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Skillward process gives metrics.
      - alert: SkillwardNotCounting
        expr: max(skillward_counting_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Calls are not being added to the audit chain or counted. Is the scheduler running, and a worker?
      - alert: SkillCircuitOpen
        expr: max by (skill, version) (skill_circuit_open) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.skill }}@{{ $labels.version }} is open."
      - alert: SkillFailing
        expr: >
          sum by (skill) (max by (skill, version, status_code) (increase(skill_calls_total{status_code=~"5.."}[5m])))
          / (skill:calls:increase5m >= 20) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.skill }} fail."
      - alert: SkillValidationFailuresJump
        expr: >
          (skill:errors:increase5m{error_type="VALIDATION_FAILED"} >= 10)
          unless skill:errors:increase5m offset 5m * 4 > skill:errors:increase5m
        labels: {severity: warning}
        annotations:
          summary: "Validation failures of {{ $labels.skill }} are up 300% in 5 minutes."
      - alert: SkillSlow
        expr: >
          histogram_quantile(0.95, sum by (skill, le) (max by (skill, version, le) (rate(skill_duration_seconds_bucket[5m])))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p95 of {{ $labels.skill }} is over 10 seconds."
      - alert: SkillQueueBacklog
        expr: max by (skill, version) (skill_queue_length) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 100 calls to {{ $labels.skill }} wait for a worker."
