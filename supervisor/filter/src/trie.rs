//! An Aho-Corasick automaton over the forms of the stored secrets.
//!
//! The `aho-corasick` crate does not tell how deep a state is, which is how much a stream must hold back.

use std::collections::VecDeque;

/// The length of the shortest form that is searched for.
pub const SHORTEST: usize = 4;

pub type State = u32;
/// No node links to the root as a child or sibling, so it also stands for "none".
pub const ROOT: State = 0;

#[derive(Clone, Copy, Default)]
pub struct Node {
    byte: u8,
    /// Whether this is inside a form that tools wrap into lines.
    pub wraps: bool,
    child: State,
    sibling: State,
    fallback: State,
    pub depth: u32,
    /// The length of the longest form that ends here, or 0, and whose form it is.
    pub found: u32,
    pub owner: u32,
}

pub struct Trie {
    nodes: Vec<Node>,
    from_root: [State; 256],
    /// By hash, the first four bytes of every form.
    openings: Box<[bool; 1 << 16]>,
}

fn hash(opening: &[u8]) -> usize {
    let word = u32::from_le_bytes(opening[..SHORTEST].try_into().expect("four bytes"));
    (word.wrapping_mul(0x9e37_79b1) >> 16) as usize
}

impl Trie {
    /// From each form, its owner, and whether it may be wrapped.
    pub fn new(forms: impl Iterator<Item = (Vec<u8>, u32, bool)>) -> Self {
        let mut trie =
            Self { nodes: vec![Node::default()], from_root: [ROOT; 256], openings: Box::new([false; _]) };
        for (form, owner, wraps) in forms.filter(|(form, ..)| form.len() >= SHORTEST) {
            trie.insert(&form, owner, wraps);
        }
        trie.link_fallbacks();
        trie.nodes.shrink_to_fit();
        trie
    }

    fn insert(&mut self, form: &[u8], owner: u32, wraps: bool) {
        self.openings[hash(form)] = true;
        let mut state = ROOT;
        for (depth, &byte) in (1..).zip(form) {
            let mut child = self.child(state, byte);
            if child == ROOT {
                child = self.nodes.len() as State;
                let sibling = std::mem::replace(&mut self.nodes[state as usize].child, child);
                self.nodes.push(Node { byte, sibling, depth, ..Node::default() });
                if state == ROOT {
                    self.from_root[usize::from(byte)] = child;
                }
            }
            state = child;
            self.nodes[state as usize].wraps |= wraps && depth as usize >= SHORTEST;
        }
        let last = &mut self.nodes[state as usize];
        if last.found == 0 {
            (last.found, last.owner) = (last.depth, owner);
        }
    }

    fn link_fallbacks(&mut self) {
        let mut queue = VecDeque::from([ROOT]);
        while let Some(parent) = queue.pop_front() {
            let Node { mut child, fallback: parents_fallback, .. } = *self.node(parent);
            while child != ROOT {
                let fallback =
                    if parent == ROOT { ROOT } else { self.step(parents_fallback, self.node(child).byte) };
                let inherited = *self.node(fallback);
                let node = &mut self.nodes[child as usize];
                node.fallback = fallback;
                if node.found == 0 {
                    (node.found, node.owner) = (inherited.found, inherited.owner);
                }
                queue.push_back(child);
                child = node.sibling;
            }
        }
    }

    pub fn node(&self, state: State) -> &Node {
        &self.nodes[state as usize]
    }

    pub fn child(&self, state: State, byte: u8) -> State {
        if state == ROOT {
            return self.from_root[usize::from(byte)];
        }
        let mut child = self.node(state).child;
        while child != ROOT && self.node(child).byte != byte {
            child = self.node(child).sibling;
        }
        child
    }

    pub fn step(&self, mut state: State, byte: u8) -> State {
        loop {
            let child = self.child(state, byte);
            if child != ROOT || state == ROOT {
                return child;
            }
            state = self.node(state).fallback;
        }
    }

    /// The deepest state within `state` that can still grow into a match.
    pub fn unfinished(&self, mut state: State) -> State {
        while state != ROOT && self.node(state).child == ROOT {
            state = self.node(state).fallback;
        }
        state
    }

    /// How many bytes at the start of `bytes` surely start no form.
    pub fn skippable(&self, bytes: &[u8]) -> usize {
        let opening = bytes.windows(SHORTEST).position(|window| self.openings[hash(window)]);
        opening.unwrap_or(bytes.len().saturating_sub(SHORTEST - 1))
    }
}
