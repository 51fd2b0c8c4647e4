"""How strongly a sentence states a condition: a limit, a must or never, a preference, a deadline, a change of mind.

Cues are listed for English and Korean, with the commonest of other languages. A sentence with no cue is not
lost, only ranked lower. A question lays nothing down, unless it is a polite request.
"""

import re
import unicodedata
from itertools import pairwise

from trimline.text.values import has_date, has_money

CONDITION = 2  # the strength from which a sentence counts as a condition
FIRM = 4
_SHORT = 60  # characters

_WORDS = re.compile(r"[a-z]+(?:'[a-z]+)?|\d")


def _cues(text: str) -> frozenset[str]:
    return frozenset(cue.replace("_", " ") for cue in text.split())


_FIRM = _cues(
    """budget max maximum minimum limit limited cap ceiling deadline must mustn't never allergic allergy allergies
    intolerant intolerance vegan vegetarian halal kosher celiac coeliac wheelchair diabetic pregnant avoid forbidden
    required requirement mandatory exceed afford dealbreaker tops at_most at_least no_more no_less
    no_later no_earlier not_more not_over make_sure be_sure has_to can_only only_use use_only only_want only_if
    please_don't please_do please_no do_not remember_that keep_in from_now now_on or_less or_under or_fewer
    off_limits non_negotiable can't_eat can't_have cannot_eat can't_go can't_spend can't_do
    can't_stand don't_use don't_want don't_book don't_ever don't_eat don't_touch don't_change not_allowed
    no_circumstances stay_under stay_within keep_it stick_to stay_away steer_clear i_only we_only"""
)
_PREFERENCE = _cues(
    """prefer prefers preferred preferably preference rather want wants need needs require requires should shouldn't
    only always except unless ideally dislike hate cannot ensure due cheapest cheaper i'd_like would_like looking_for
    have_to i_like we_like don't_like a_fan rule exclude skip i_can't we_can't i_won't important_that
    actually instead correction my_mind scratch_that make_it make_that no_longer second_thought second_thoughts
    after_all forget_the forget_what forget_about i_meant go_with is_now anymore switch_to"""
)
_HINT = _cues("without don't can't won't nothing important not no favorite favourite love")
_IDIOM = re.compile(
    r"must(?:'ve| have) |never mind|(?:can't|cannot) (?:wait|believe)|not only|알고 싶|묻고 싶|여쭤보고 싶"
)
_FIRM_ELSEWHERE = re.compile(
    r"\b(?:nie|niemals|immer|keinesfalls|keinen fall|darf|dürfen|muss|müssen|höchstens|bitte (?:nicht|keine?)"
    r"|nunca|jamás|siempre|sempre|máximo|presupuesto|orçamento|no (?:puedo|quiero)|não (?:posso|quero)"
    r"|jamais|toujours|interdit|ne \w+ pas|mai|massimo|nooit|altijd|aldrig|alltid|nigdy|zawsze|asla|sakın"
    r"|никогда|всегда|нельзя|бюджет|jangan|selalu|đừng|luôn)\b|all?[eé]rg|alerj|аллерг"
)
_CHANGE_ELSEWHERE = re.compile(
    r"\b(?:vergiss|doch (?:nicht|lieber)|stattdessen|olv[ií]da\w*|mejor|en vez|oublie[zs]?|plutôt|finalement"
    r"|dimentica|invece|esque[cç]\w+|vergeet|забудь\w*|вместо)\b"
)
_QUESTION = re.compile(r"(?:[?？؟]|(?:나요|까요|습니까|인가요|は?ですか|ますか|吗)[.。]?)[*\"'”)\s]*$")
_POLITE = re.compile(r"\b(?:can|could|would|will) (?:you|we)\b|\bplease\b|[주줄]\w{0,2} ?(?:래|수|겠|나요)|부탁")
_OBJECTION = re.compile(
    r"\W*(?:no|nope|nah|not|wrong|nein|non|não|nee|нет)\b(?! (?:problem|worries))|\W*(?:아니|아뇨|不是|不对|いいえ|違)"
)
_CHANGE = _cues(
    """actually instead correction change changed raise raised lower lowered increase increased reduce bump stretch
    update switch scratch_that make_it make_that no_longer second_thought second_thoughts my_mind after_all
    forget_the forget_what forget_about i_meant go_up go_with scrap_that cancel_that undo ignore_that disregard
    take_back let's_say is_now anymore moved postponed pushed extended is_fine are_fine is_ok are_ok is_okay
    are_okay don't_mind"""
)
_REVISION = _CHANGE - _cues("change raise raised lower increase increased reduce stretch update make_it moved pushed")
_WITHDRAWAL = re.compile(
    r"\b(?:never ?mind|(?:forget|drop|skip|remove) (?:it|that))\b|없던 ?[걸일]|잊어|됐어요|算了|やめ"
)
_CHOICE = _cues("prefer prefers preferred preferably i'd_rather would_rather")
_BOUND = _cues("under below over above within than up_to between until till before by around exactly due")
_COMMAND = re.compile(
    r"(?:(?:oh|and|but|also|please|just|ok|okay),? ){0,3}"
    r"(?:no (?!problem|worries|way|thanks|thank|idea|kidding|doubt|wonder)[a-z]|don't (?!worry)|always |only "
    r"|nothing (?!much|too s|new|beats|like|quite)"
    r"|(?:answer|reply|respond|write|speak) (?:in|with|only)|call me )"
)

_FIRM_CJK = re.compile(
    r"예산|이하|이내|미만|초과|최대|최소|한도|상한|마감|기한|절대|반드시|무조건|필수|금지|알레르기|알러지|채식|비건|휠체어"
    r"|(?<![가-힣])꼭(?![가-힣])|안 ?(?:돼|됩|되)|지 ?(?:마|말)|넘[지으기어]|못 ?[먹타마가]"
    r"|[어아여해돼]야 ?(?:해|합|돼|됩|하|함|한)"
    r"|싫[어습은다고]|빼 ?(?:주|줘|고)|제외|피해 ?[주줘]|피하|사절|곤란"
    r"|预算|預算|不能|不要|必须|必須|不超过|以内|以下|最多|至少|过敏|截止|予算|絶対|必ず|ないで|禁止|アレルギー|締め切り|期限"
)
_PREFERENCE_CJK = re.compile(
    r"선호|좋겠|좋아[하해합]|싫|원[해합하]|싶|필요|으면 (?:해|합)|항상|가급적|되도록|말고|없는|없이"
    r"|별로|위주|찾고|만 (?:해|써|사용|보여|추천)"
    r"|로 (?:해|부탁|답)|喜欢|希望|想要|需要|欲しい|ほしい|好き|嫌い|苦手"
)
_CHANGE_CJK = re.compile(
    r"바[꿔꾸꿀꿨뀌]|변경|대신|아니라|정정|취소|올[려릴렸리]|늘[려릴렸리]|줄[여일였이]"
    r"|낮[춰출췄추]|미[뤄뤘룰루]|당[겨겼길]|연기|연장|생각해 ?보니|改成|改为|変更|やっぱり"
)
_CHOICE_CJK = re.compile(r"선호")
_RELENTS_CJK = re.compile(r"괜찮|상관 ?없|[어아여해]도 (?:돼|됩|되)")
_BOUND_CJK = re.compile(r"까지|이상|안으로|안에|전에|아래|밑으로|정도|내외|선에서|まで|之前")
_KOREAN_NUMBER = re.compile(r"[일이삼사오육칠팔구]?[십백천만] ?(?:만|원)|(?:한|두|세|네|다섯|여섯) ?(?:명|개|시간|박)")
_NUMBER_WORDS = _cues("two three four five six seven eight nine ten twelve twenty fifty hundred thousand grand million")
_REFERS_BACK = re.compile(
    r"그 ?이상|그 ?이하|그보다|그건|그거|그것|그 ?전|^(?:that|it|this)\b|\b(?:than|over|above"
    r"|exceed|beyond|past) (?:that|it|this)\b"
)
_NEW_STATE = re.compile(
    r"\b(?:i|we)(?:'ve| have| just)* (?:moved|switched|changed|sold|quit|cancell?ed)\b"
    r"|\b(?:no longer|any ?more|after all)\b"
    r"|이제[는 ]|더 ?이상|게 (?:됐|되었)|이사[했를 ]|바뀌었|그만[두뒀]|기로 했"
)
_PRONOUN = re.compile(r"\b(?:that|it|this|those|them)\b|그거|그건|그것|방금|아까|それ|那个|刚才")
_POINTS = re.compile(
    r"\bthe (?:first|second|third|fourth|fifth|last|latter|former|other|middle|\d(?:st|nd|rd|th))\b"
    r"(?: one| option|\W*$| please)"
    r"|\b(?:option|number|choice) (?:#?\d|[a-e]\b)|^\W*[1-9a-e]\W*$"
    r"|[첫두세네] ?번째|\d ?번(?:으로|이요|요| )|마지막 ?[거걸것]"
    r"|第[一二三四\d]个|[\d一二三]番目|\b(?:d(?:er|ie|as|en) (?:erste|zweite|dritte|letzte)n?"
    r"|(?:el|la|o|a) (?:primer[oa]|segund[oa]|tercer[oa]|últim[oa])|l[ea] (?:premi[eè]re?|deuxième|troisième))\b"
)


def _folded(sentence: str) -> str:
    """macOS saves Korean as separate letters, and word processors curl apostrophes."""
    return unicodedata.normalize("NFKC", sentence).lower().replace("’", "'")


def _plain(sentence: str) -> str:
    """In lower case, and without the phrases that only look like cues."""
    return _IDIOM.sub(lambda idiom: "my mind" if idiom[0] == "never mind" else "", _folded(sentence))


def _phrases(text: str) -> set[str]:
    """Each word or digit, and each pair of them."""
    words = _WORDS.findall(text)
    return {*words, *map(" ".join, pairwise(words))}


def revises(sentence: str) -> bool:
    """Whether it may change or lift something said earlier."""
    text = _folded(sentence)
    if _only_asks(text):
        return False
    if not _REVISION.isdisjoint(_phrases(text)) or _WITHDRAWAL.search(text) or _CHANGE_ELSEWHERE.search(text):
        return True
    return not text.isascii() and bool(_CHANGE_CJK.search(text) or _RELENTS_CJK.search(text))


def strength(sentence: str) -> int:
    """0 for none, 1 for a hint, CONDITION for a preference, FIRM for a rule, more where it binds an amount or date."""
    text = _plain(sentence)
    if _only_asks(text):
        return 0
    cues = _phrases(text)
    cjk = not text.isascii()

    def says(english: frozenset[str], other: re.Pattern[str]) -> bool:
        return not english.isdisjoint(cues) or (cjk and other.search(text) is not None)

    firm = says(_FIRM, _FIRM_CJK) or bool(_COMMAND.match(text) or _FIRM_ELSEWHERE.search(text))
    change = says(_CHANGE, _CHANGE_CJK)
    score = FIRM if firm else CONDITION if says(_PREFERENCE, _PREFERENCE_CJK) or says(frozenset(), _CHANGE_CJK) else 0
    number = any(map(str.isdigit, cues)) or says(_NUMBER_WORDS, _KOREAN_NUMBER)
    if number and has_money(text):
        return FIRM + (3 if firm or change or says(_BOUND, _BOUND_CJK) else 1)
    if (says(_BOUND, _BOUND_CJK) or change) and (number or has_date(unicodedata.normalize("NFKC", sentence))):
        # A short "make that 450" names no subject, so it must rank with the highest that it could override.
        return FIRM + 3 if change and len(text) < _SHORT else FIRM + firm + change + (len(text) < _SHORT)
    if not score:
        return int(change or not _HINT.isdisjoint(cues))
    return score + (number if firm else says(_CHOICE, _CHOICE_CJK))


def reports_change(sentence: str) -> bool:
    """Whether the speaker's circumstances have changed, which may lift a condition in other words than its own."""
    return _NEW_STATE.search(_folded(sentence)) is not None and not asks(sentence)


def refers_back(sentence: str) -> bool:
    """Whether a condition such as "no more than that" needs the sentence before it."""
    return _REFERS_BACK.search(_folded(sentence)) is not None


def asks(text: str) -> bool:
    return _QUESTION.search(text[-40:]) is not None


def _only_asks(folded: str) -> bool:
    """Of several sentences, an earlier one may still lay something down."""
    return asks(folded) and not _POLITE.search(folded) and not re.search(r"[.!。]\s", folded)


def objects(sentence: str) -> bool:
    """Whether it opens with a no."""
    return _OBJECTION.match(_folded(sentence[:40])) is not None


def points(sentence: str) -> bool:
    """Whether it picks from a list by position."""
    return _POINTS.search(_folded(sentence)) is not None


def leans_on(sentence: str) -> bool:
    """Whether it needs the message before it: it has a word such as "that", or too few of its own."""
    return len(sentence.split()) <= 6 or _PRONOUN.search(_folded(sentence)) is not None
