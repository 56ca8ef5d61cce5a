"""A small booking service, with one planted bug that no seed comes near."""

import asyncio

PRICES = {"garden": 80, "attic": 55, "tower": 140}


class Session:
    def __init__(self) -> None:
        self.is_logged_in = False
        self.nights: dict[str, int] = {}
        self.nights_per_bill = 1

    def answer(self, words: list[str]) -> str:
        match words:
            case ["LOGIN", user, password]:
                self.is_logged_in = (user, password) == ("tester", "secret")
                return "230 welcome" if self.is_logged_in else "530 wrong password"
            case ["QUIT"]:
                return "221 goodbye"
            case _ if not self.is_logged_in:
                return "530 log in first"
            case ["BOOK", room, nights] if nights.isdecimal() and len(nights) < 4:
                return self.book(room, int(nights))
            case ["CANCEL", room]:
                return "250 cancelled" if self.nights.pop(room, 0) else "550 not booked"
            case ["RATE", rate]:
                return self.choose_rate(rate)
            case ["BILL"]:
                return self.bill()
        return "500 unknown request"

    def book(self, room: str, nights: int) -> str:
        if room not in PRICES:
            return "550 no such room"
        self.nights[room] = nights
        return "250 booked"

    def choose_rate(self, rate: str) -> str:
        if rate == "weekly":
            self.nights_per_bill = 7
        elif rate.startswith("staff-"):
            self.nights_per_bill = 0  # the bug: BILL divides by this
        else:
            return "550 no such rate"
        return "250 rate chosen"

    def bill(self) -> str:
        total = sum(PRICES[room] * nights for room, nights in self.nights.items())
        bills = 1 + sum(self.nights.values()) // self.nights_per_bill
        return f"213 {total} in {bills} bills"


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    session, reply = Session(), "220 bookings"
    try:
        while True:
            writer.write(f"{reply}\r\n".encode())
            if reply.startswith("221"):
                break
            line = await reader.readuntil(b"\n")
            reply = session.answer(line.decode("latin-1").split())
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ConnectionError):
        pass  # the client has left, or its line is too long
    finally:
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 7070)
    await server.serve_forever()


asyncio.run(main())
