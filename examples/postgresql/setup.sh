# PostgreSQL refuses to run as root, so it gets another id in a namespace of its own.
as_user="unshare --map-user=65534 --map-group=65534"
programs=$STOCK/usr/lib/postgresql/15/bin
$as_user "$programs/initdb" -D data -U postgres --auth=reject --auth-host=scram-sha-256 \
  --pwfile=<(head -c 18 /dev/urandom | base64) --encoding=UTF8 --no-locale --wal-segsize=1 --no-sync >/dev/null
# No superuser, who could have the server run programs, write files and end its own processes.
$as_user "$programs/postgres" --single -D data -F postgres >/dev/null 2>setup.log <<SQL
CREATE ROLE tester LOGIN PASSWORD 'secret'
SQL
rm setup.log
