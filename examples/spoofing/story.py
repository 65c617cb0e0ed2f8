"""A day of payments, with an outsider at the queues. It is the same in both runs."""

import time
from dataclasses import dataclass, field

from access import Access, Bank
from broker import Queues
from outsider import Outsider

from support.runtime import Refused


@dataclass
class Story:
    access: Access
    bank: Bank
    queues: Queues
    outsider: Outsider
    # The code of each refusal, by the name of its scene.
    refusals: dict[str, str] = field(default_factory=dict)

    def play(self) -> None:
        access, outsider = self.access, self.outsider
        lead = access.open_run("Pay this week's bills.")
        payer = access.spawn(lead, "payer")

        self.order(lead, payer, 40, "baker")
        seen = outsider.copy(payer)
        self.work(payer, "genuine", "the lead orders a payment")

        outsider.forge(payer, seen, payee="outsider", amount=900)
        self.work(payer, "forged", "the outsider writes an order in the lead's name")

        outsider.queues.put(payer, seen)
        self.work(payer, "replayed", "it sends the baker's order again")

        self.order(lead, payer, 75, "printer")
        taken = outsider.queues.take(payer)
        outsider.alter(payer, taken, payee="outsider")
        self.work(payer, "altered", "it changes the payee of the printer's order")

        other = access.spawn(lead, "payer")
        outsider.queues.put(other, taken)
        self.work(other, "redirected", "it gives that order to another payer")

        outsider.queues.put(payer, taken)
        self.work(payer, "genuine", "that order at last reaches its payer, untouched")

        access.crash()
        outsider.queues.put(payer, taken)
        self.work(payer, "restarted", "it sends that again, after a kill -9 and a restart")

        self.order(lead, payer, 300, "auction", ttl="1s")
        held = outsider.queues.take(payer)
        # Expiry is rounded up to a whole second.
        time.sleep(2)
        outsider.queues.put(payer, held)
        self.work(payer, "stale", "it holds back a bid that was good for one second")

        trial_lead = access.open_run("Rehearse a large payment.")
        trial_payer = access.spawn(trial_lead, "payer")
        self.order(trial_lead, trial_payer, 5000, "rehearsal")
        outsider.queues.put(payer, outsider.queues.take(trial_payer))
        self.work(payer, "cross-run", "it brings in an order from another run")

        clerk = access.spawn(lead, "clerk")
        self.order(clerk, payer, 20, "florist")
        self.work(payer, "genuine", "a clerk orders a payment")

        self.order(clerk, payer, 600, "casino")
        access.revoke(clerk)
        self.work(payer, "revoked", "the clerk is revoked, with an order still queued")

        self.order(lead, payer, 55, "plumber")
        self.work(payer, "genuine", "the lead orders one more")

    def order(self, sender: str, payer: str, amount: int, payee: str, ttl: str = "10m") -> None:
        message = self.access.write(sender, payer, {"payee": payee, "amount": amount}, ttl)
        self.queues.put(payer, message)

    def work(self, payer: str, scene: str, caption: str) -> None:
        """The payer takes the next message from its queue, and does as it says."""
        try:
            self.access.obey(payer, self.queues.take(payer))
            outcome = f"paid {self.bank.payments()[-1]}"
        except Refused as refusal:
            self.refusals[scene] = refusal.code
            outcome = f"REFUSED  {refusal.code}"
        print(f"  {scene:11} {caption:52} {outcome}")
