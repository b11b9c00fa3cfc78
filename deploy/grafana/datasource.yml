apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 15s
  - name: Archive
    uid: archive
    type: grafana-postgresql-datasource
    access: proxy
    url: postgres:5432
    user: reader
    secureJsonData:
      password: $ARCHIVE_READER_PASSWORD
    jsonData:
      database: damstream
      sslmode: disable # the connection does not leave the machine
      postgresVersion: 1500
      maxOpenConns: 10 # of PostgreSQL's 100, so that the workers always get theirs
