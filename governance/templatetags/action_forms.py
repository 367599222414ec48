"""The hidden inputs that every form which changes something must carry."""

from django import template
from django.utils.html import format_html_join

from governance.submissions import SUBMISSION, new_token

register = template.Library()


@register.simple_tag(takes_context=True)
def hidden_inputs(context: template.Context, form: object = None) -> str:
    """Returns the CSRF token, the token that lets the form be sent once and, for an ActionForm, what it shows."""
    inputs = {"csrfmiddlewaretoken": context["csrf_token"], SUBMISSION: new_token()}
    inputs |= form.hidden_inputs() if hasattr(form, "hidden_inputs") else {}
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', inputs.items())
