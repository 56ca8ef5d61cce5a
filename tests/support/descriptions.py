import re
from pathlib import Path

from backtalk._protocols.describe.load import load_description
from tests.support import PROTOCOLS

_MANUAL = (Path(__file__).parents[2] / "docs/guides/descriptions.md").read_text()
VAULT = {
    "vault.spec": re.search(r"```spfuzz\n(.*?)```", _MANUAL, re.S)[1],
    "vault.py": re.search(r"```python\n(.*?)```", _MANUAL, re.S)[1],
}
# The paper's two FTP messages and their transitions, with its weights.
MESSAGES = r"""
s_initialize("USER", weight=2)
s_block_start("HEAD")
s_string("USER", size=4, type='cmd')
s_delim(" ")
s_block_end()
s_block_start("CONTENT")
s_string("anonymous")
s_static("\r\n")
s_block_end()
end

s_initialize("PORT", weight=1)
s_block_start("HEAD")
s_string("PORT", size=4, type='cmd')
s_delim(" ")
s_block_end()
s_block_start("CONTENT")
s_string("127,0,0,1,78,32")
s_static("\r\n")
s_block_end()
end
"""
TRANSITIONS = """PORT
session.connect(s_get("USER"))
session.connect(s_get("USER"), s_get("PORT"))
"""


def load(text, name="a.spec"):
    return load_description([(name, text)])


def described(description, protocol="lines"):
    return PROTOCOLS[protocol].with_description(description)


def converse(description, *turns):
    """What is sent. A turn is a request's name, a message, or the bytes of a reply."""
    dialogue, replies, sent = described(description).start(), [], []
    for turn in turns:
        if isinstance(turn, bytes):
            replies.append(turn)
            dialogue.receive(turn)
        else:
            message = description.message(turn) if isinstance(turn, str) else turn
            sent.append(dialogue.send(message.with_echoes(replies))[1])
    return sent
