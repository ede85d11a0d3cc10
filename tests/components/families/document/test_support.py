import pytest

from retentia.components.families.document.support import borne_out

MILL = "The old mill grinds barley for 12 farms, and the new forge does not repair ploughs."


@pytest.mark.parametrize(
    ("claim", "text", "expected"),
    [
        ("The old mill grinds barley.", MILL, True),
        ("The forge does not repair ploughs.", MILL, True),
        ("The new forge repairs ploughs.", MILL, False),
        ("The old mill never grinds barley.", MILL, False),
        ("The old mill grinds barley for 13 farms.", MILL, False),
        ("The old mill of Orm grinds barley.", MILL, False),
        ("The old mill grinds barley and does not grind ploughs.", MILL, False),
        ("The mill was a popular meeting place.", MILL, False),
        ("Vale grinds barley.", MILL, False),
        ("Vale.", MILL, False),
        ("Pia grows beans.", "Pia grows peas, and Milo grows beans.", False),
        ("Pia sells beans.", "Pia grows peas, and sells beans.", True),
        ("Pia lives in Orm.", "Pia hired Milo, who lives in Orm.", False),
        ("Milo lives in Orm.", "Pia hired Milo, who lives in Orm.", True),
        ("Pia defeated Milo.", "Pia was defeated by Milo.", False),
        ("Milo defeated Pia.", "Pia defeated Milo.", False),
        ("The ferry runs on Sundays.", "If the sea is calm, the ferry runs on Sundays.", False),
        ("The drug is safe.", "The drug is safe only when a doctor prescribes it.", False),
        ("The fee is 30 marks.", "The fee is 20 marks for children or 30 marks.", False),
        ("The ferry sails from Orm.", "The ferry sails to Orm.", False),
        ("The ship was built in Austria.", "The ship was built in Australia.", False),
        ("The ferry is late.", "The ferry is rarely late.", False),
        ("Frost kills the vines.", "Frost may kill the vines.", False),
    ],
)
def test_a_claim_must_be_borne_out(claim, text, expected):
    assert borne_out(claim, text, "Vale") is expected


def test_free_words_admit_a_rewording_but_no_name_or_number():
    assert borne_out("The mill of Vale crushes barley.", MILL, "Vale", free_words=2)
    assert not borne_out("The mill of Vale crushes barley.", MILL, "Vale", free_words=1)
    assert not borne_out("The mill of Orm grinds barley.", MILL, "Vale", free_words=2)
    assert not borne_out("The mill grinds barley for 9 farms.", MILL, "Vale", free_words=2)
