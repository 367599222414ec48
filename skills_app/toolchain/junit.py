import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from skills_app.toolchain.case_runner import CaseResult

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_junit(suite_name: str, results: list[CaseResult]) -> bytes:
    verdicts = [result.verdict for result in results]
    counts = {"tests": len(results), "failures": verdicts.count("failed"), "skipped": verdicts.count("skipped")}
    totals = {key: str(count) for key, count in counts.items()} | {"errors": "0"}
    totals["time"] = f"{sum(result.seconds for result in results):.3f}"
    suite = SubElement(root := Element("testsuites", totals), "testsuite", totals, name=suite_name)
    for result in results:
        name, detail = (_NOT_IN_XML.sub("?", text) for text in (result.name, result.detail))
        case = SubElement(suite, "testcase", classname=suite_name, name=name, time=f"{result.seconds:.3f}")
        if result.verdict != "passed":
            tag = "failure" if result.verdict == "failed" else "skipped"
            SubElement(case, tag, message=detail.partition("\n")[0]).text = detail
        elif detail:
            SubElement(case, "system-out").text = detail
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
