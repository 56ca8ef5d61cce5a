for type in ed25519 ecdsa; do ssh-keygen -q -t $type -N '' -C '' -f host_key_$type; done
ssh-keygen -q -t rsa -b 2048 -N '' -C '' -f host_key_rsa
# MD5-crypt, as a stronger hash would take longer than the rest of a session.
echo "tester:$(openssl passwd -1 -salt salt secret):1000:1000::$PWD/home:/bin/sh" >passwd
echo tester:x:1000: >group
mkdir home
