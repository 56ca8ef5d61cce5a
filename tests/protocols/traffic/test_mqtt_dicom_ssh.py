"""MQTT, DICOM and SSH as real clients and servers speak them, checked against tshark."""

import subprocess

import pytest

from backtalk._model.settings.target import Target
from testbed.servers import CACHE
from tests.support import PROTOCOLS, run_cases
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

STOCK = CACHE / "stock/usr"
NOBODY = 65534


def mosquitto(folder):
    (folder / "mosquitto.conf").write_text("listener 1883 127.0.0.1\nallow_anonymous true\n")
    return (f"{STOCK}/sbin/mosquitto", "-c", "mosquitto.conf")


def storescp(folder):
    (folder / "stored").mkdir()
    return (f"{STOCK}/bin/storescp", "--output-directory", "stored", "11112")


def dcmqrscp(folder):
    (folder / "stored").mkdir()
    (folder / "archive.cfg").write_text("""\
NetworkTCPPort = 11112
MaxPDUSize = 16384
MaxAssociations = 16
HostTable BEGIN
HostTable END
VendorTable BEGIN
VendorTable END
AETable BEGIN
ANY-SCP stored RW (10, 10mb) ANY
AETable END
""")
    return (f"{STOCK}/bin/dcmqrscp", "--config", "archive.cfg")


def sshd(folder):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    options = ("-oListenAddress=127.0.0.1:2222", "-oPidFile=none")
    return (f"{STOCK}/sbin/sshd", "-De", "-f", "/dev/null", "-h", f"{folder}/key", *options)


def paths_of_seeds(name, command, folder, seeds=None):
    protocol = PROTOCOLS[name]
    target = Target(command=command, directory=folder, protocol=name, uid=NOBODY)
    cases = [protocol.case_of(seed) for seed in seeds or protocol.seeds]
    return [", ".join(outcome.path) for outcome in run_cases(target, "restart", cases)]


def columns(traffic, name, direction, *fields):
    """Each field's values, in the order of `heard_by`: one conversation after another."""
    wanted = f"{name} && tcp.{direction}port == {traffic.port}"
    rows = traffic.fields(wanted, "tcp.stream", *fields, decode_as=name)
    rows.sort(key=lambda row: int(row[0]))
    return [
        [int(value, 0) for row in rows for value in row[index].split(",") if value]
        for index in range(1, len(fields) + 1)
    ]


MQTT_TYPES = """- CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE
UNSUBACK PINGREQ PINGRESP DISCONNECT""".split()  # noqa: SIM905
MOSQUITTO_CLIENTS = """
for version in 311 5; do
  mosquitto_pub -h 127.0.0.1 -V $version -t a/b -q 2 -r -m "$(seq 5000)" --will-topic gone
  mosquitto_sub -h 127.0.0.1 -V $version -t 'a/#' -U c -q 1 -C 1
done
mosquitto_pub -h 127.0.0.1 -V 5 -t c -q 1 -m x -D publish user-property key value
"""


def test_mosquittos_clients_with_mosquitto(tmp_path):
    traffic = record_traffic(tmp_path, mosquitto(tmp_path), MOSQUITTO_CLIENTS, 1883)
    heard = traffic.heard_by(PROTOCOLS["mqtt"])
    types, lengths = columns(traffic, "mqtt", "dst", "mqtt.msgtype", "mqtt.len")
    assert heard.labels == [MQTT_TYPES[each] for each in types]
    sizes = [2 + (length >= 1 << 7) + (length >= 1 << 14) + length for length in lengths]
    assert list(map(len, heard.requests)) == sizes
    assert max(sizes) > 20_000
    (types,) = columns(traffic, "mqtt", "src", "mqtt.msgtype")
    assert [state.split()[0] for state in heard.states] == [MQTT_TYPES[each] for each in types]
    # 16 and 17 say that nobody subscribes, and that there was no such subscription.
    expected = {"CONNACK 0", "PUBCOMP 0", "SUBACK 1", "PUBLISH QoS 1", "PUBACK 16", "UNSUBACK 17"}
    assert expected <= set(heard.states)


def test_mosquitto_accepts_the_built_in_seeds(tmp_path):
    assert paths_of_seeds("mqtt", mosquitto(tmp_path), tmp_path) == [
        "CONNACK 0, SUBACK 2, PUBLISH QoS 0, PUBLISH QoS 1, PUBACK 0, PUBREC 0, PUBLISH QoS 2, "
        "PUBCOMP 0, PUBREL 0, UNSUBACK 0, PINGRESP",
        "CONNACK 0, SUBACK 1, PUBLISH QoS 0, PUBLISH QoS 0",
        "CONNACK 0, SUBACK 1, PUBLISH QoS 1, PUBACK 0, SUBACK 0, UNSUBACK 0, PUBREC 0, "
        "PUBCOMP 0, PINGRESP",
    ]


DICOM_IMAGE = """
(0008,0016) UI =SecondaryCaptureImageStorage
(0008,0018) UI [2.25.1]
(7fe0,0010) OB =pixels
"""
DCMTK_CLIENTS = f"""
PATH={STOCK}/bin:$PATH
dump2dcm +te image.txt image.dcm
echoscu 127.0.0.1 11112
storescu 127.0.0.1 11112 image.dcm
echoscu --abort 127.0.0.1 11112
findscu -S -k 0008,0052=STUDY 127.0.0.1 11112 || true
"""


def test_dcmtks_clients_with_storescp(tmp_path):
    (tmp_path / "image.txt").write_text(DICOM_IMAGE)
    (tmp_path / "pixels").write_bytes(bytes(range(256)) * 80)
    traffic = record_traffic(tmp_path, storescp(tmp_path), DCMTK_CLIENTS, 11112)
    heard = traffic.heard_by(PROTOCOLS["dicom"])
    types, lengths = columns(traffic, "dicom", "dst", "dicom.pdu.type", "dicom.pdu.len")
    assert [(each[0], len(each) - 6) for each in heard.requests] == list(
        zip(types, lengths, strict=True)
    )
    assert heard.labels[4:8] == ["C-STORE-RQ", "data set", "data set", "A-RELEASE-RQ"]
    (types,) = columns(traffic, "dicom", "src", "dicom.pdu.type")
    numbers = {"A-ASSOCIATE-AC": 2, "A-ASSOCIATE-RJ": 3, "A-RELEASE-RP": 6, "A-ABORT": 7}
    assert [numbers.get(state.split()[0], 4) for state in heard.states] == types
    assert ", ".join(heard.states) == (
        "A-ASSOCIATE-AC, C-ECHO-RSP success, A-RELEASE-RP, "
        "A-ASSOCIATE-AC, C-STORE-RSP success, A-RELEASE-RP, "
        "A-ASSOCIATE-AC, C-ECHO-RSP success, A-ASSOCIATE-AC no context"
    )


@pytest.mark.parametrize(("server", "count"), [(storescp, 2), (dcmqrscp, 3)])
def test_dcmtks_servers_accept_the_built_in_seeds(tmp_path, server, count):
    answers = (
        "C-ECHO-RSP success",
        "C-STORE-RSP success, C-STORE-RSP success",
        "C-STORE-RSP success, C-FIND-RSP pending, data set, C-FIND-RSP success",
    )
    paths = paths_of_seeds("dicom", server(tmp_path), tmp_path, PROTOCOLS["dicom"].seeds[:count])
    assert paths == [f"A-ASSOCIATE-AC, {each}, A-RELEASE-RP" for each in answers[:count]]


def test_ssh_with_sshd(tmp_path):
    options = "-F none -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
    options += " -oPreferredAuthentications=none -oIdentityAgent=none -oIdentityFile=none"
    client = f"ssh {options} -p 2222 nobody@127.0.0.1 || true"
    traffic = record_traffic(tmp_path, sshd(tmp_path), client, 2222, uid=NOBODY)
    assert "Permission denied" in traffic.client_output
    heard = traffic.heard_by(PROTOCOLS["ssh"])
    assert columns(traffic, "ssh", "src", "ssh.message_code") == [[20, 31, 21]]
    assert heard.states[:4] == ["banner", "KEXINIT", "KEXDH_REPLY", "NEWKEYS"]
    assert set(heard.states[4:]) == set(heard.labels[4:]) == {"encrypted"}
    codes, lengths = columns(traffic, "ssh", "dst", "ssh.message_code", "ssh.packet_length")
    assert codes == [20, 30, 21]
    assert heard.labels[:4] == ["banner", "KEXINIT", "KEXDH_INIT", "NEWKEYS"]
    assert [len(each) - 4 for each in heard.requests[1:4]] == lengths[:3]
