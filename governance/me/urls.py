from django.urls import path

from governance.me import connections
from governance.me.approvals import call_page, decide
from governance.me.clients import disconnect
from governance.me.consents import consents, revoke
from governance.me.page import me

urlpatterns = [
    path("me", me, name="me"),
    path("me/calls/<uuid:call_id>", call_page, name="me_call"),
    path("me/calls/<uuid:call_id>/decision", decide, name="me_decide"),
    path("me/consents/revoke", revoke, name="me_revoke"),
    path("me/clients/disconnect", disconnect, name="me_disconnect"),
    path("me/connections/<str:name>", connections.connection_page, name="me_connection"),
    path("me/connections/<str:name>/callback", connections.callback),
    path("me/connections/<str:name>/disconnect", connections.disconnect, name="me_connection_remove"),
    path("consents", consents, name="consents"),
]
