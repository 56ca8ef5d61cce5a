module printq

go 1.19
