"""Renders HTML templates. Autoescaping keeps text from the input data from becoming markup."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_ENVIRONMENT = Environment(
    loader=PackageLoader("shortlist.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(template_name: str, **context: object) -> str:
    """Render the file `template_name` in `templates/` with the variables in `context`."""
    return _ENVIRONMENT.get_template(template_name).render(context)
