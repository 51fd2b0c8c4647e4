"""Greetings, thanks and acknowledgements, which hold nothing to carry forward or to search for."""

import re

_WORD = re.compile(r"\w+")
_WORDS = frozenset(
    """a again alright awesome bye cool day for good goodbye got great haha hello help hey hi it lol lot morning much
    nice oh ok okay perfect problem see so sounds sure thank thanks that the there very welcome wow yeah yep yes you
    your 네 예 응 음 아 오 와 정말 너무 좋아요 좋네요 좋은데요 그거 물론이에요 좋습니다 그렇군요 계세요 가세요
    천만에요 도와주셔서 알려주셔서 ㅎㅎ ㅋㅋ 谢谢 你好 好的 ありがとう ありがとうございます こんにちは はい""".split()
)
_KOREAN_STEMS = ("안녕", "감사", "고마", "고맙", "알겠", "반갑")


def is_small_talk(text: str) -> bool:
    return len(text) < 80 and all(
        word in _WORDS or word.startswith(_KOREAN_STEMS) for word in _WORD.findall(text.lower())
    )
