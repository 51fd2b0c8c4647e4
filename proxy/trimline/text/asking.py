"""Patterns that recognise a question or an instruction, and the spans of a message that could be the user's request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from trimline.text.spans import Span, line_spans, sentence_spans

_MAX_LINE_CHARS = 400  # A line up to this long stays whole if it holds a request.
_MAX_LABELLED_CHARS = 1000  # This much stays of a line that is labelled as the question.

QUESTION_LABEL = re.compile(
    r"[#*< ]{0,8}(?:(?:user[ _]|my )?(?:question|query)|q|frage|pregunta|pergunta|domanda|вопрос"
    r"|(?:사용자 )?질문|问题|問題|質問)[* ]{0,3}(?:[:：>]|\n|$)",
    re.IGNORECASE,
)
DIRECTIVE = re.compile(
    r"[#*< -]{0,8}(?:(?:please|answer|respond|reply|cite|only use|use only|use the (?:following|above|doc|context)"
    r"|based on the (?:above|following|doc|context)|you are|if you (?:don|do not|can)|do not|don't)\b"
    r"|(?:instructions?|important|note|rules|task|format|constraints|지시|주의|답변)[* ]{0,3}(?:[:：>]|\n|$))",
    re.IGNORECASE,
)
ASKS = re.compile(
    r"[?？][\"'”)]?\s*$|(?:까요|나요|가요|인가|는가|니까|무엇|누구|어디|언제|얼마|[은는]|吗|呢|ですか|ますか)[.。]?$"
    r"|^(?:what|which|who|whom|whose|where|why|how|tell me|give me|show me|explain|describe|find|name|list)\b",
    re.IGNORECASE,
)
ADDRESSES = re.compile(
    r"\b(?:please|you|your|answer|respond|reply|cite|below|following|above|never|always|I|me|my)\b"
    r"|주세요|하세요|마세요|줘|시오|하라|답[하해변]|다음|아래|请|請|回答|ください",
    re.IGNORECASE,
)
WANTS_ALL = re.compile(
    r"\b(?:summari[sz]e|summary|tl;?dr|translate|proofread|rewrite|rephrase|paraphrase|reformat|outline|overview|gist"
    r"|(?:review|edit|check|convert|critique|analy[sz]e|compare|classify|rank|improve|fix)"
    r" (?:this|these|the|my|it|them)"
    r"|(?:main|key) (?:points?|ideas?|themes?|takeaways?)|(?:list|extract|find|count) (?:all|every|each)"
    r"|(?:each|every|all|all the|all of the) (?:documents?|passages?|sections?|text)|typos"
    r"|(?:whole|entire|full|complete|rest of the) (?:doc(?:ument)?s?|passages?|sections?|text|files?|attachments?"
    r"|pages?|pdf|article|report|paper|contract|agreement|transcript|thing)|word for word|verbatim"
    r"|(?:read|show|print|quote|repeat|go through|give)(?: \w{1,12}){0,3} (?:whole|entire|in full|all of it)"
    r"|zusammenfass\w*|übersetz\w*|résume[rz]?|tradui\w+|traduce|traduz\w*|resum(?:en|ir|a|o)|riassum\w+"
    r"|(?:is|are) (?:this|these|it)(?: \w{1,12})? about)\b"
    r"|요약|번역(?:해|하[여세라고]|을|좀| )|정리해|교정|오타|오탈자|검토해|다듬어|총정리"
    r"|(?:문서|파일|내용|본문|계약서) ?(?:전체|전부)|(?:전체|모든) ?(?:문서|파일|내용|본문)|전문을|처음부터 끝까지|全文"
    r"|总结|總結|概括|摘要|翻译|翻譯|要約|翻訳|まとめ|校正",
    re.IGNORECASE,
)
_REQUEST = re.compile(
    r"[?？؟][\"'”)*]{0,2}(?:</[^<>]{1,40}>)?$|(?:까요|나요|가요|주세요|하세요|줘|시오|ですか|ますか|ください)[.。!]?$"
    r"|^(?:please|tell me|give me|show me|explain|describe|i (?:need|want|would like|wonder))\b|^请",
    re.IGNORECASE,
)


def possible_requests(parts: Sequence[str]) -> Iterator[tuple[int, Span]]:
    """Yield each span that could be the user's request, with the index of its part.

    These are the message's first and last sentences, any sentence that asks, and whatever is labelled as a question.
    The layout is not consulted, so that a wrong guess about the layout cannot lose the request.
    """
    lines = [(part, span) for part, text in enumerate(parts) for span in _not_blank(text, line_spans(text))]
    follows_label = False
    for number, (part, (start, end)) in enumerate(lines):
        text = parts[part]
        sentences = _not_blank(text, sentence_spans(text, start, end))
        requests = [span for span in sentences if _REQUEST.search(text[slice(*span)].strip())]
        if number == 0:
            requests += sentences[:1]
        if number == len(lines) - 1:
            requests += sentences[-1:]

        line = text[start : min(end, start + _MAX_LINE_CHARS)].strip()
        label = QUESTION_LABEL.match(line)
        if label or follows_label or (requests and end - start <= _MAX_LINE_CHARS):
            yield part, (start, min(end, start + _MAX_LABELLED_CHARS))
        for span in requests:
            yield part, span
        follows_label = label is not None and label.end() == len(line)


def _not_blank(text: str, spans: Iterable[Span]) -> list[Span]:
    return [(start, end) for start, end in spans if text[start:end].strip()]
