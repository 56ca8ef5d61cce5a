# sshd takes its accounts from the system. nss_wrapper shows it those of two files instead.
export NSS_WRAPPER_PASSWD=$PWD/passwd NSS_WRAPPER_GROUP=$PWD/group
LD_PRELOAD=$LD_PRELOAD:libnss_wrapper.so exec server/usr/sbin/sshd "$@"
