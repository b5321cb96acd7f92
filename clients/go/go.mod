module kindrs.io/kindrstest

go 1.22
