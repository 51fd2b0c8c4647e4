from trimline.cache import Generations


def test_generations_forget_what_was_not_put_again_and_tell_none_from_nothing():
    memory = Generations(1)
    for key in (0, 1, 2, 0, 3):
        memory.update({key: key or None})
    assert [key for key in range(4) if key in memory] == [0, 2, 3]
    assert [memory.get(key) for key in range(4)] == [None, None, 2, 3]
