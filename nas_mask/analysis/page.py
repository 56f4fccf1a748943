"""Writes a page as one file that works offline."""

from typing import Any

from jinja2 import Environment, PackageLoader

from nas_mask.base.outputs import OutputFile


def write_page(output: OutputFile, template: str, data: dict[str, Any], **values: Any) -> None:
    """`data` is for the page's scripts; without any, the page has none."""
    environment = Environment(
        loader=PackageLoader("nas_mask.analysis"), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(template).render(values, data=data)
    with output.writing() as path:
        path.write_bytes(page.encode(errors="replace"))  # a file's name may be no valid Unicode
