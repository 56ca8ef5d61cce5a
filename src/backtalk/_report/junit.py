"""Findings as JUnit XML: one test for the campaign, and one for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from backtalk._model.text import counted, printable
from backtalk._report.findings import FindingText, accounts_of, as_text
from backtalk._store.reader import CampaignReader


def as_junit(store: CampaignReader) -> bytes:
    status, server = store.status(), printable(store.settings().target.name)
    group, seconds = f"backtalk.{server}", f"{status.elapsed_s:.3f}"
    root = Element("testsuites", name="backtalk")
    suite = SubElement(root, "testsuite", name=server)
    # Many readers take a file without any test for a failure.
    campaign = SubElement(suite, "testcase", classname=group, name="campaign", time=seconds)
    if not status.execs:
        SubElement(campaign, "skipped", message="No case has been run yet.")
    figures = (status.execs, "execution"), (status.edges, "edge"), (status.states, "state")
    SubElement(campaign, "system-out").text = ", ".join(counted(*each) for each in figures)
    for account in accounts_of(store):
        # Readers follow a test from run to run by its name, and merge those that share one.
        name = printable(f"{account.title} [{account.fingerprint}]")
        _fill(SubElement(suite, "testcase", classname=group, name=name, time="0"), account)
    totals = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
        element.attrib |= {"errors": "0", "time": seconds}
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _fill(test: Element, account: FindingText) -> None:
    if account.finding.stands:
        kind = printable(account.finding.kind)
        verdict = SubElement(test, "failure", message=account.title, type=kind)
    else:
        verdict = SubElement(test, "skipped", message=account.summary)
    conversation = [line.text for line in account.conversation]
    verdict.text = as_text(account, stack=account.stack, conversation=conversation)
    if account.output:
        SubElement(test, "system-err").text = "\n".join(account.output)
