REPLIES = [
    b"220 ready\r\n",
    b"530 not logged in\r\n",
    b"211-features\r\n 211 inner\r\n211 end\r\n",
    b"150 opening\r\n226 done\r\n",
    b"227 Passive (127,0,0,1,4,1).\r\n",
    b"229 Extended (|||5000|)\r\n",
]
