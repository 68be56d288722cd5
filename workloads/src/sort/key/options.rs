//! Key definitions and ordering options, and which of them apply to each key.

use std::str::FromStr;

use super::Fields;

/// The options that determine the order of lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The keys (`-k`), with the most significant first. If there are none, the whole line is the
    /// key.
    pub keys: Vec<Key>,
    /// The global modifiers. A key that has no modifier of its own inherits all of them. `reverse`
    /// also reverses the comparison of whole lines that breaks a tie between all keys.
    pub modifiers: Modifiers,
    /// How lines are split into fields: at blanks, at a separator (`-t`), or as CSV.
    pub fields: Fields,
    /// Whether the separator of CSV may be detected, as it is without `-t`. If the first row is a
    /// single cell, it may show that semicolons or tabs separate the cells.
    pub finds_separator: bool,
    /// The number of cells in the CSV header. [`fit`](Self::fit) sets it when it finds a key's
    /// column there.
    pub named_cells: Option<usize>,
    /// `-s`: lines with equal keys keep the order of the input.
    pub stable: bool,
    /// `-u`: only the first of the lines with equal keys is kept, so that line must sort first.
    pub unique: bool,
    /// `-z`: lines end with NUL, and a newline counts as a blank.
    pub zero_terminated: bool,
}

/// The modifiers that determine how a key is compared. They parse from GNU sort's letters, such as
/// `nr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modifiers {
    /// `b`: blanks at the start of a field are ignored.
    pub ignore_leading_blanks: bool,
    /// `d`: only letters, digits and blanks are compared.
    pub dictionary_order: bool,
    /// `f`: lower-case letters are compared as upper-case ones.
    pub ignore_case: bool,
    /// `g`: the key is compared as a floating-point number, such as `1e-3`, `0x1f` or `inf`.
    pub general_numeric: bool,
    /// `h`: the key is compared as a size, such as `2K` or `1.5G`.
    pub human_numeric: bool,
    /// `i`: only printable ASCII characters are compared.
    pub ignore_nonprinting: bool,
    /// `M`: the key is compared as a month, by its first three letters.
    pub month: bool,
    /// `n`: the key is compared as a decimal number of any length.
    pub numeric: bool,
    /// `r`: the greatest key comes first.
    pub reverse: bool,
    /// `V`: runs of digits are compared as numbers, as in version strings.
    pub version: bool,
}

/// A sort key, which is the part of a line that is compared.
///
/// It parses from `FIELD[.CHARACTER][MODIFIERS][,FIELD[.CHARACTER][MODIFIERS]]`, where fields and
/// characters count from 1, or from a column's `NAME[:MODIFIERS]`. A name that starts like a number
/// must be written with a prefix, as in `name:2024`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    /// The column's name, until [`Options::fit`] has turned it into bounds.
    pub(super) column: Option<String>,
    /// How a key by numbers was written, since a header may have a column of that name.
    pub(super) written: String,
    pub(super) start: Bound,
    /// `None` is the end of the line.
    pub(super) end: Option<Bound>,
    /// The modifiers other than `b`, which is stored in each bound.
    pub(super) modifiers: Modifiers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Bound {
    /// Counted from 0.
    pub field: usize,
    /// How many characters of the field lie before the bound. At a key's end, 0 stands for all.
    pub characters: usize,
    pub skips_blanks: bool,
}

/// The error for an invalid key or option. Its message says what is wrong and how to write it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

impl Options {
    /// Validates the options. It fails if a key would get modifiers that exclude each other, such
    /// as `n` and `M`, or if the separator of CSV is a quote, a newline or a carriage return.
    pub fn check(&self) -> Result<(), Error> {
        self.effective_keys().map(drop)
    }

    /// The keys, each with the modifiers that apply to it. None if lines are compared as they are.
    pub(super) fn effective_keys(&self) -> Result<Vec<Key>, Error> {
        if let Fields::Csv(separator @ (b'"' | b'\n' | b'\r')) = self.fields {
            return Err(Error(format!("{:?} cannot separate cells of CSV", char::from(separator))));
        }
        let mut keys = self.keys.clone();
        if keys.is_empty() && (Modifiers { reverse: false, ..self.modifiers }).any() {
            keys.push(Key::default());
        }
        for key in &mut keys {
            key.inherit(self.modifiers);
            key.modifiers.check()?;
        }
        Ok(keys)
    }
}

impl Modifiers {
    fn any(self) -> bool {
        self != Self::default()
    }

    fn add(&mut self, letters: &str) -> Result<(), String> {
        for letter in letters.chars() {
            *match letter {
                'b' => &mut self.ignore_leading_blanks,
                'd' => &mut self.dictionary_order,
                'f' => &mut self.ignore_case,
                'g' => &mut self.general_numeric,
                'h' => &mut self.human_numeric,
                'i' => &mut self.ignore_nonprinting,
                'M' => &mut self.month,
                'n' => &mut self.numeric,
                'r' => &mut self.reverse,
                'V' => &mut self.version,
                'R' => return Err("there is no random order".into()),
                _ => {
                    return Err(format!(
                        "{letter:?} is not one of the modifiers b, d, f, g, h, i, M, n, r and V"
                    ));
                }
            } = true;
        }
        Ok(())
    }

    /// A key is read as one kind of value, and only text can have characters left out.
    fn check(self) -> Result<(), Error> {
        let values = [
            ('g', self.general_numeric),
            ('h', self.human_numeric),
            ('M', self.month),
            ('n', self.numeric),
        ];
        let text =
            [('d', self.dictionary_order), ('i', self.ignore_nonprinting), ('V', self.version)];
        let [values, text] = [&values[..], &text].map(|all| all.iter().filter(|(_, given)| *given));
        let mut kinds = values.chain(text.take(1)).map(|(letter, _)| letter);
        match kinds.next().zip(kinds.next()) {
            Some((one, other)) => Err(Error(format!(
                "the orders {one} and {other} cannot apply to one key; give each a key of its own, \
                 as in -k1,1{one} -k2,2{other}"
            ))),
            None => Ok(()),
        }
    }
}

impl FromStr for Modifiers {
    type Err = Error;

    fn from_str(letters: &str) -> Result<Self, Error> {
        let mut modifiers = Self::default();
        modifiers.add(letters).map_err(Error)?;
        Ok(modifiers)
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let key = Self::parse(text).map_err(|cause| {
            Error(format!(
                "the key {text:?} is not valid: {cause}; keys look like 2, 2,2nr, 1.3,1.5, \
                 price:nr or name:2024"
            ))
        })?;
        key.modifiers.check()?;
        Ok(key)
    }
}

impl Key {
    /// Takes the options that stand outside any key, unless it has a modifier of its own.
    pub(super) fn inherit(&mut self, outside: Modifiers) {
        let mut bounds = std::iter::once(self.start).chain(self.end);
        if !self.modifiers.any() && !bounds.any(|bound| bound.skips_blanks) {
            self.modifiers = outside;
            for bound in std::iter::once(&mut self.start).chain(&mut self.end) {
                bound.skips_blanks = outside.ignore_leading_blanks;
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text
            .trim_start()
            .starts_with(|first: char| !first.is_ascii_digit() && !"+-.,".contains(first))
        {
            return Ok(Self::named(text));
        }
        let (start, end) =
            text.split_once(',').map_or((text, None), |(start, end)| (start, Some(end)));
        if let Some((field, letters)) = start.split_once(':') {
            return Err(format!(
                "only a name takes a colon, so write {field},{field}{letters} for the field, or \
                 name:{field}:{letters} for a column of that name"
            ));
        }
        let mut modifiers = Modifiers::default();
        let mut start = Bound::parse(start, 1, &mut modifiers)?;
        start.characters = start.characters.checked_sub(1).ok_or("characters count from 1")?;
        let end = end.map(|end| Bound::parse(end, 0, &mut modifiers)).transpose()?;
        Ok(Self { column: None, written: text.into(), start, end, modifiers })
    }

    /// What follows the last colon is a part of the name unless it is all modifiers.
    fn named(text: &str) -> Self {
        let split = text.rsplit_once(':');
        let split = split.and_then(|(name, letters)| Some((name, letters.parse().ok()?)));
        let (name, mut modifiers) = split.unwrap_or((text, Modifiers::default()));
        let skips_blanks = std::mem::take(&mut modifiers.ignore_leading_blanks);
        let start = Bound { skips_blanks, ..Bound::default() };
        Self { column: Some(name.into()), start, modifiers, ..Self::default() }
    }
}

impl Bound {
    /// Reads `FIELD[.CHARACTER][MODIFIERS]`, and adds all modifiers but `b` to the key's.
    fn parse(
        text: &str,
        default_character: usize,
        modifiers: &mut Modifiers,
    ) -> Result<Self, String> {
        let (field, rest) = count(text).ok_or("a field's number is missing")?;
        let (characters, letters) = match rest.strip_prefix('.') {
            Some(rest) => count(rest).ok_or("a character's number is missing after the point")?,
            None => (default_character, rest),
        };
        modifiers.add(letters)?;
        Ok(Self {
            field: field.checked_sub(1).ok_or("fields count from 1")?,
            characters,
            skips_blanks: std::mem::take(&mut modifiers.ignore_leading_blanks),
        })
    }
}

/// The number that `text` starts with, and the rest. One too large to hold lies beyond any line.
fn count(text: &str) -> Option<(usize, &str)> {
    let text = text.trim_start();
    let text = text.strip_prefix('+').unwrap_or(text);
    let (digits, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    (!digits.is_empty()).then(|| (digits.parse().unwrap_or(usize::MAX), rest))
}
