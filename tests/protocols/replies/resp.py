REPLIES = [
    b"$5\r\na\r\nbc\r\n",
    b"+OK\r\n",
    b"*3\r\n:1\r\n*2\r\n$-1\r\n*0\r\n-ERR inner\r\n",
    b"-WRONGTYPE Operation against a key holding the wrong kind of value\r\n",
    b"%1\r\n+a\r\n~2\r\n,1.5\r\n#t\r\n",
    b">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$0\r\n\r\n",
    b"|1\r\n+ttl\r\n:3\r\n=7\r\ntxt:abc\r\n",
    b"!10\r\nERR failed\r\n",
    b"_\r\n",
]
