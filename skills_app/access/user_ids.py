from skills_app.changes.refusals import invalid
from skills_app.manifests.placement import CONTROL_CHARACTER
from skills_app.messages import msg


def check_user_id(field: str, user_id: str) -> None:
    if not 0 < len(user_id) <= 200 or CONTROL_CHARACTER.search(user_id):
        raise invalid(field, msg("That cannot be a user's id."), msg("Use 1 to 200 characters on one line."))
