"""A small API with fake data, which the demo's skills call."""

import math
import secrets
import zlib

from aiohttp import web
from aiohttp.typedefs import Handler

from skills_app.infra.clock import now

_CITIES = {"oslo": 21, "beijing": 96, "北京": 96, "shanghai": 58, "上海": 58, "nairobi": 44, "lima": 63}
_PLACES = ("杭州转运中心", "上海浦东派送站", "深圳机场")


def create_app(token: str) -> web.Application:
    @web.middleware
    async def check_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not secrets.compare_digest(request.headers.get("Authorization", "").encode(errors="replace"), expected):
            return web.json_response({"message": "The token is wrong."}, status=401)
        return await handler(request)

    expected = f"Bearer {token}".encode()
    app = web.Application(middlewares=[check_token])
    app.router.add_get("/air/{city}", _air_quality)
    app.router.add_post("/parcels/track", _track_parcel)
    app.router.add_post("/v2/parcels/track", _track_parcel)
    app.router.add_post("/quotes", _quote_shipping)
    app.router.add_post("/v2/quotes", _quote_shipping)
    app.router.add_post("/email", _send_email)
    return app


async def _air_quality(request: web.Request) -> web.Response:
    city = request.match_info["city"]
    if (aqi := _CITIES.get(city.lower())) is None:
        return web.json_response({"reason": f"No station in {city}."}, status=404)
    return web.json_response({"result": {"city": city, "aqi": aqi, "pollutant": "pm25" if aqi > 50 else "o3"}})


async def _track_parcel(request: web.Request) -> web.Response:
    seed = zlib.crc32((await request.json())["number"].encode())
    carrier = {"carrier": "示例快递"} if request.path.startswith("/v2/") else {}
    return web.json_response({"place": _PLACES[seed % len(_PLACES)], "days_left": seed % 4 + 1, **carrier})


async def _quote_shipping(request: web.Request) -> web.Response:
    """The second version forgets the surcharge on heavy parcels, so that the demo's shadows find a wrong price."""
    weight = (await request.json())["weight_kg"]
    surcharge = 50 if weight > 30 and not request.path.startswith("/v2/") else 0
    quote = {"quote_id": secrets.token_hex(4), "quoted_at": now().isoformat(timespec="milliseconds")}
    return web.json_response({"price": 10 + 2 * math.ceil(weight) + surcharge, **quote})


async def _send_email(request: web.Request) -> web.Response:
    """Pretends to send an email."""
    return web.json_response({"message_id": secrets.token_hex(8)}, headers={"X-Consumed-Resources": '{"emails": 1}'})
