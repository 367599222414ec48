# Prometheus alert rules. Every Skillward process gives the same totals, so `max` keeps several targets from adding up.
groups:
  - name: skillward
    rules:
      - record: skill:calls:increase5m
        expr: sum by (skill) (max by (skill, version, status_code) (increase(skill_calls_total[5m])))
      - record: skill:errors:increase5m
        expr: sum by (skill, error_type) (max by (skill, version, error_type) (increase(skill_errors_total[5m])))

      - alert: SkillwardDown
        expr: absent(skillward_database_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Skillward process gives metrics.
      - alert: SkillwardDatabaseDown
        expr: skillward_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the database."
      - alert: SkillwardQueueUnserved
        expr: max by (queue) (skillward_queue_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker serves the queue {{ $labels.queue }}."
      - alert: SkillwardQueueSlow
        expr: max by (queue) (skillward_queue_oldest_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A call has waited for over 30 seconds in the queue {{ $labels.queue }}."
      - alert: SkillwardSchedulerSilent
        expr: min(skillward_scheduler_tick_age_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No worker is receiving jobs from a scheduler. Is celery -A governance beat running?
      - alert: SkillwardClockSkew
        expr: max by (process) (abs(skillward_process_clock_skew_seconds)) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.process }} is over 3 seconds from the database's."
      - alert: SkillwardVariableMissing
        expr: max by (process, variable) (skillward_worker_missing_variable) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.variable }} is not set on {{ $labels.process }}."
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
