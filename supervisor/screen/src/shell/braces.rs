//! Brace expansion, on a word in which a backslash marks each quoted character.

const MOST_WORDS: usize = 1024;

struct Group {
    open: usize,
    commas: Vec<usize>,
    close: usize,
}

/// The words that `word` stands for, or `None` if they are too many or cannot be told.
/// `charge` accounts for each copy, and returns false to give up.
pub(super) fn expand_braces(word: &str, mut charge: impl FnMut(usize) -> bool) -> Option<Vec<String>> {
    let mut done = Vec::new();
    let mut waiting = vec![word.to_owned()];
    while let Some(word) = waiting.pop() {
        let Some(group) = first_group(&word)? else {
            done.push(word);
            continue;
        };
        let choices = if group.commas.is_empty() {
            sequence(&word[group.open + 1..group.close])?
        } else {
            let bounds: Vec<_> = [group.open].into_iter().chain(group.commas).chain([group.close]).collect();
            bounds.windows(2).map(|pair| word[pair[0] + 1..pair[1]].to_owned()).collect()
        };
        if done.len() + waiting.len() + choices.len() > MOST_WORDS || !charge(choices.len() * word.len()) {
            return None;
        }
        let (before, after) = (&word[..group.open], &word[group.close + 1..]);
        waiting.extend(choices.iter().rev().map(|choice| [before, choice, after].concat()));
    }
    Some(done)
}

/// The leftmost pair of braces that expands. The outer `None` is for shapes such as `{a}b,c}`, which
/// bash expands by rules of its own.
fn first_group(word: &str) -> Option<Option<Group>> {
    let mut open: Vec<Group> = Vec::new();
    let mut first: Option<Group> = None;
    let mut has_opened = false;
    let mut bytes = word.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', _) => {
                has_opened = true;
                open.push(Group { open: at, commas: Vec::new(), close: at });
            }
            (b',', Some(group)) => group.commas.push(at),
            (b'}', None) if has_opened => return None,
            (b'}', Some(_)) => {
                let group = Group { close: at, ..open.pop()? };
                let expands = !group.commas.is_empty() || is_sequence(&word[group.open + 1..at]);
                if expands && first.as_ref().is_none_or(|first| group.open < first.open) {
                    first = Some(group);
                }
            }
            _ => {}
        }
    }
    Some(first)
}

fn is_sequence(inside: &str) -> bool {
    let is_bound = |text: &str| text.parse::<i64>().is_ok() || text.len() == 1 && text != ".";
    inside.len() < 64 && inside.contains("..") && inside.split("..").all(is_bound)
}

fn sequence(inside: &str) -> Option<Vec<String>> {
    let (first, last, step) = match *inside.split("..").collect::<Vec<_>>() {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let count = |from: i64, to: i64| {
        let steps = usize::try_from(from.abs_diff(to) / step).ok().filter(|&steps| steps < MOST_WORDS)?;
        let step = i128::from(step) * if to < from { -1 } else { 1 };
        Some((0..=steps).map(move |index| i128::from(from) + step * index as i128))
    };
    if let (Ok(from), Ok(to)) = (first.parse(), last.parse()) {
        let is_padded = |text: &str| text.trim_start_matches('-').starts_with('0') && text != "0";
        let width = if is_padded(first) || is_padded(last) { first.len().max(last.len()) } else { 0 };
        return Some(count(from, to)?.map(|number| format!("{number:0width$}")).collect());
    }
    // Between `Z` and `a` lie a backquote and a backslash, which bash goes on to interpret.
    let (&[from], &[to]) = (first.as_bytes(), last.as_bytes()) else { return None };
    let same_case =
        [from, to].iter().all(u8::is_ascii_lowercase) || [from, to].iter().all(u8::is_ascii_uppercase);
    let letters = count(from.into(), to.into()).filter(|_| same_case)?;
    letters.map(|code| Some(char::from(u8::try_from(code).ok()?).into())).collect()
}
