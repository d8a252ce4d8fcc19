# Example alert rules for Prometheus. They expect the scrape job to be called chestnode.
groups:
  - name: chestnode
    rules:
      - alert: ChestnodeDown
        expr: up{job="chestnode"} == 0
        for: 2m
        annotations:
          summary: The node does not answer. See journalctl -u chestnode.
      - alert: ChestnodeHasNoWorker
        expr: chestnode_workers_ready == 0
        for: 5m
        annotations:
          summary: Studies are received, but none can be analysed.
      - alert: ChestnodeQueueIsOld
        expr: chestnode_queue_age_seconds > 900
        for: 5m
        annotations:
          summary: A study has waited over 15 minutes for its analysis.
      - alert: ChestnodeResultsWait
        expr: chestnode_outbox_oldest_seconds > 900 and chestnode_outbox_paused == 0
        for: 5m
        annotations:
          summary: Results have waited over 15 minutes for {{ $labels.peer }}.
      - alert: ChestnodeLeftPaused
        expr: chestnode_outbox_paused == 1
        for: 12h
        annotations:
          summary: Delivery to {{ $labels.peer }} is still paused.
      - alert: ChestnodeStudiesFailed
        expr: chestnode_studies{state="failed"} > 0
        for: 15m
        annotations:
          summary: See chestnode studies --state failed.
      - alert: ChestnodeCommitmentsPileUp
        expr: min_over_time(chestnode_outbox_uncommitted[1d]) > 100
        annotations:
          summary: "{{ $labels.peer }} does not commit to results, so they cannot expire."
      - alert: ChestnodeDiskFills
        expr: predict_linear(chestnode_disk_free_bytes[6h], 2 * 86400) < chestnode_disk_watermark_bytes
        for: 1h
        annotations:
          summary: At this rate, images will be refused within two days.
      - alert: ChestnodeRefusesImages
        expr: increase(chestnode_stores_total{status!="0000"}[15m]) > 0
        annotations:
          summary: C-STOREs were answered with status {{ $labels.status }}.
      - alert: ChestnodeAnalysesFewer
        expr: >
          sum(increase(chestnode_outcomes_total{outcome="not_analysed"}[1d]))
          / (sum(increase(chestnode_outcomes_total{outcome=~"analysed|not_analysed"}[1d])) > 20) > 0.2
        annotations:
          summary: Over a fifth of today's chest studies could not be judged. Has a scanner changed?
      - alert: ChestnodeScoresDrift
        expr: >
          abs(increase(chestnode_film_severity_sum[2d]) / (increase(chestnode_film_severity_count[2d]) > 50)
          - increase(chestnode_film_severity_sum[12d] offset 2d) / increase(chestnode_film_severity_count[12d] offset 2d))
          > 1.5
        for: 6h
        annotations:
          summary: The mean severity of films has moved by 1.5 points. Either the patients or the images have changed.
