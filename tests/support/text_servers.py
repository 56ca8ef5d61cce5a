"""Debian's mail, web, print and SIP servers, set up in a folder to take the built-in seeds."""

from dataclasses import dataclass

from testbed.servers import CACHE

NOBODY = 65534
# These servers have their paths and their user's name compiled in. The mounts are the test's own.
AS_IF_INSTALLED = f"""
mount -t overlay overlay -o lowerdir={CACHE.resolve()}/stock/usr:/usr /usr
printf '%s:x:{NOBODY}:{NOBODY}::/:/bin/false\\n' nobody Debian-exim >passwd
printf '%s:x:{NOBODY}:\\n' nogroup Debian-exim >group
echo root:x:0:0::/:/bin/sh >>passwd
mount --bind passwd /etc/passwd
mount --bind group /etc/group
"""


@dataclass
class Server:
    command: str
    port: int


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def exim(folder):
    config = f"""\
primary_hostname = localhost
local_interfaces = 127.0.0.1.2525
exim_user = nobody
exim_group = nogroup
spool_directory = {folder}/spool
log_file_path = {folder}/%s.log
keep_environment =
tls_advertise_hosts =
queue_only = true
acl_smtp_rcpt = accept domains = localhost
begin authenticators
CRAM:
  driver = cram_md5
  public_name = CRAM-MD5
  server_secret = secret
"""
    _write(folder, {"exim.conf": config})
    return Server(f"/usr/sbin/exim4 -C {folder}/exim.conf -bdf", 2525)


def dovecot(folder, protocol):
    config = f"""\
protocols = {protocol}
listen = 127.0.0.1
base_dir = {folder}/run
state_dir = {folder}/run
log_path = /dev/stderr
ssl = no
default_internal_user = nobody
default_internal_group = nogroup
default_login_user = nobody
auth_failure_delay = 0
auth_mechanisms = plain cram-md5 apop
mail_location = maildir:{folder}/mail
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid={NOBODY} gid={NOBODY} home={folder}
}}
service anvil {{
  chroot =
}}
service {protocol}-login {{
  chroot =
  inet_listener {protocol} {{
    port = 2143
  }}
}}
"""
    # Its lines imitate the replies of both protocols.
    mail = "Subject: test\n\n-ERR no\n.\n+OK yes\na BAD no\n* BYE {5}\n"
    _write(folder, {"dovecot.conf": config, "mail/new/1": mail, "mail/new/2": mail})
    return Server(f"/usr/sbin/dovecot -F -c {folder}/dovecot.conf", 2143)


def lighttpd(folder):
    config = f"""\
server.bind = "127.0.0.1"
server.port = 8080
server.document-root = "{folder}/root"
server.upload-dirs = ("{folder}")
server.modules = ("mod_cgi")
server.stream-response-body = 2
index-file.names = ("index.html")
mimetype.assign = (".html" => "text/html")
cgi.assign = (".sh" => "/bin/sh", ".txt" => "/bin/sh")
"""
    script = "printf 'Content-Type: text/plain\\n\\nfirst'; sleep 0.05; echo second"
    page = "HTTP/1.1 500 Imitation\r\n\r\n"
    files = {"root/index.html": page, "root/slow.sh": script, "root/file.txt": "echo; cat"}
    _write(folder, {"lighttpd.conf": config, **files})
    return Server(f"/usr/sbin/lighttpd -D -f {folder}/lighttpd.conf", 8080)


def ippeveprinter(folder):
    # It announces nothing, but does not start without a message bus.
    script = f"""\
export DBUS_SYSTEM_BUS_ADDRESS=$DBUS_SESSION_BUS_ADDRESS
exec /usr/sbin/ippeveprinter -r off -n localhost -p 8631 -f text/plain -c /bin/true -d {folder} test
"""
    _write(folder, {"printer.sh": script})
    return Server("dbus-run-session sh printer.sh", 8631)


def kamailio(folder):
    modules = ("tm", "sl", "pv", "textops", "siputils", "sanity", "usrloc", "registrar")
    config = "".join(f'loadmodule "{module}.so"\n' for module in modules)
    route = """\
request_route {
  if (!sanity_check()) exit;
  if (is_method("ACK")) exit;
  if (is_method("REGISTER")) { save("location"); exit; }
  if (is_method("INVITE")) sl_send_reply("180", "Ringing");
  if (has_totag() && $tt == "b1") sl_send_reply("481", "Not Our Tag");
  else sl_send_reply("200", "OK");
}
"""
    _write(folder, {"kamailio.cfg": "auto_aliases=no\ndns=no\nrev_dns=no\n" + config + route})
    options = f"-DD -E -n 1 -N 1 -m 8 -M 4 -l 127.0.0.1:5060 -Y {folder} -w {folder}"
    return Server(f"/usr/sbin/kamailio {options} -f {folder}/kamailio.cfg", 5060)
