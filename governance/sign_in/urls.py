from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.contrib.auth.signals import user_logged_in
from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.i18n import set_language

from governance.sign_in import oidc
from governance.sign_in.first_admin import PATH, first_admin
from governance.sign_in.passwords import AdminSignInView, ChangePasswordView, SignInView
from governance.sign_in.sessions import set_fixed_expiry

user_logged_in.connect(set_fixed_expiry)

_change_end_users_password = login_required(ChangePasswordView.as_view(back_to="consents"), login_url="consents_login")

urlpatterns = [
    path("admin/login/", AdminSignInView.as_view()),
    path(PATH, first_admin),
    path("admin/password_change/", admin.site.admin_view(ChangePasswordView.as_view())),
    path("consents/login", SignInView.as_view(next_page="consents"), name="consents_login"),
    path("consents/logout", LogoutView.as_view(next_page="consents"), name="consents_logout"),
    path("consents/password", _change_end_users_password, name="consents_password"),
    path("oidc/login", oidc.begin, name="oidc_login"),
    path("oidc/callback", oidc.finish, name="oidc_callback"),
    path("language", set_language, name="set_language"),
]
