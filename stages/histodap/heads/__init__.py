"""The heads that a spec can name. A new one is a module, and a field here."""

from histodap.heads.abmil import AttentionMil
from histodap.heads.base import Head
from histodap.heads.cox import Cox
from histodap.heads.forest import Forest
from histodap.heads.logistic import Logistic
from histodap.heads.network import Network
from histodap.heads.ridge import Ridge
from histodap.heads.svm import LinearSvm
from histodap.validation import Spec


class HeadSettings(Spec):
    svm: LinearSvm = LinearSvm()
    rf: Forest = Forest()
    fch: Network = Network()
    logistic: Logistic = Logistic()
    abmil: AttentionMil = AttentionMil()
    ridge: Ridge = Ridge()
    cox: Cox = Cox()


HEADS: dict[str, Head] = {name: own.default for name, own in HeadSettings.model_fields.items()}
"""Each with its default settings."""
