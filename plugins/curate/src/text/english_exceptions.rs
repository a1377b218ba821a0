//! Words that the rules for marks would split wrongly: abbreviations, contractions and emoticons.

use std::sync::LazyLock;

use foldhash::HashMap;

const TITLES_AND_FIRMS: &str = "Mr Mrs Ms Messrs Dr Prof Jr Gen Adm Gov Sen Rep Rev St Mt Ph.D Bros Co co Corp Inc Ltd";
const MONTHS: &str = "Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec";
const STATES: &str = "Ak Ala Ariz Ark Calif Colo Conn Del Fla Ga Ia Id Ill Ind Kan Kans Ky La Mass Md Mich Minn Miss Mo \
                      Mont Neb Nebr Nev Okla Ore Pa Tenn Va Wash Wis";
const LATIN: &str = "a.m p.m e.g E.g i.e I.e vs v.s";
const WHOLE: &str = "'s 'S 'd 'll 're 'em 'cause 'bout '' and/or w/o <3 ^_^ -_- (: ): 8) =) =( =D ;) ;-) ;D";
const MOUTHS: &str = ") )) ( (( D P p O o / | ] * 0 3";

/// Each with the endings that it takes.
const CONTRACTIONS: [(&str, &str); 7] = [
    ("i", "'m 'd 'll 've"),
    ("you we they these those", "'re 'd 'll 've"),
    ("he she it this that", "'s 'd 'll"),
    ("who what when where why how there", "'s 're 'd 'll 've"),
    ("could should would might must", "n't 've"),
    ("ai are is was were do does did has have had ca wo sha may need dare ought", "n't"),
    ("let", "'s"),
];
/// Without its apostrophe, a contraction may be another word.
const WORDS_OF_THEIR_OWN: [&str; 9] = ["ill", "its", "hell", "shell", "shed", "well", "were", "whore", "lets"];
const RUN_TOGETHER: [(&str, &str); 5] = [("can", "not"), ("gon", "na"), ("got", "ta"), ("y'", "all"), ("c'm", "on")];

const LONGEST: usize = 16;
const SIEVE_SIZE: usize = 1 << 14;

pub struct Exceptions {
    /// Where each is cut in two: at its length if it stays whole.
    cuts: HashMap<String, usize>,
    /// Tells most other words from these without hashing them.
    sieve: Vec<bool>,
}

pub static EXCEPTIONS: LazyLock<Exceptions> = LazyLock::new(Exceptions::new);

fn sieve_place(word: &[u8]) -> usize {
    let last = word.len() - 1;
    let ends = [word[0], word[last.min(1)], word[last.saturating_sub(1)], word[last]];
    let mixed = u32::from_le_bytes(ends).wrapping_add(word.len() as u32 * 64).wrapping_mul(0x9E37_79B1);
    (mixed >> 18) as usize
}

impl Exceptions {
    fn new() -> Self {
        let mut all = Self { cuts: HashMap::default(), sieve: vec![false; SIEVE_SIZE] };
        for abbreviation in [TITLES_AND_FIRMS, MONTHS, STATES, LATIN].iter().flat_map(|list| list.split_whitespace()) {
            all.add(&format!("{abbreviation}."), "");
        }
        for letter in 'a'..='z' {
            all.add(&format!("{letter}."), "");
        }
        for whole in WHOLE.split(' ') {
            all.add(whole, "");
        }
        for mouth in MOUTHS.split(' ') {
            all.add(&format!(":{mouth}"), "");
            all.add(&format!(":-{mouth}"), "");
        }
        for hour in 1..=12 {
            ["am", "pm", "a.m.", "p.m."].iter().for_each(|half| all.add(&hour.to_string(), half));
        }
        for (stems, endings) in CONTRACTIONS {
            for stem in stems.split(' ') {
                endings.split(' ').for_each(|ending| all.add_contraction(stem, ending));
            }
        }
        for (first, second) in RUN_TOGETHER {
            all.add_contraction(first, second);
        }
        all
    }

    fn add_contraction(&mut self, stem: &str, ending: &str) {
        let bare = ending.replace('\'', "");
        let is_other_word = WORDS_OF_THEIR_OWN.contains(&&*format!("{stem}{bare}"));
        for stem in [stem.to_owned(), stem[..1].to_uppercase() + &stem[1..]] {
            self.add(&stem, ending);
            if !is_other_word {
                self.add(&stem, &bare);
            }
        }
    }

    fn add(&mut self, first: &str, second: &str) {
        for apostrophe in ["'", "’"] {
            let first = first.replace('\'', apostrophe);
            let word = format!("{first}{}", second.replace('\'', apostrophe));
            self.sieve[sieve_place(word.as_bytes())] = true;
            self.cuts.insert(word, first.len());
        }
    }

    #[inline]
    pub fn cut(&self, word: &str) -> Option<usize> {
        let may_be_one = (1..=LONGEST).contains(&word.len()) && self.sieve[sieve_place(word.as_bytes())];
        if may_be_one { self.cuts.get(word).copied() } else { None }
    }
}
