backtalk build -- go build -buildvcs=false
