"""Findings as JUnit XML: one test for the campaign, and one for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from backtalk._model.text import counted, printable
from backtalk._report.findings import FindingText, as_text, finding_texts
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
    for shown in finding_texts(store):
        # Readers follow a test from run to run by its name, and merge those that share one.
        name = printable(f"{shown.title} [{shown.fingerprint}]")
        _fill(SubElement(suite, "testcase", classname=group, name=name, time="0"), shown)
    totals = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
        element.attrib |= {"errors": "0", "time": seconds}
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _fill(test: Element, shown: FindingText) -> None:
    if shown.finding.stands:
        kind = printable(shown.finding.kind)
        verdict = SubElement(test, "failure", message=shown.title, type=kind)
    else:
        verdict = SubElement(test, "skipped", message=shown.summary)
    conversation = [line.text for line in shown.conversation]
    verdict.text = as_text(shown, stack=shown.stack, conversation=conversation)
    if shown.output:
        SubElement(test, "system-err").text = "\n".join(shown.output)
