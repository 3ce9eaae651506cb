//! Compiles the fates of system calls into one seccomp program.
//!
//! seccompiler's own compiler has one action per filter, no notification and one test per call, which
//! the kernel takes milliseconds to load. This one merges neighbours and searches the ranges in halves.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::{BpfProgram, sock_filter};

use crate::syscall_table::{Fate, Test, errno};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// Offsets in `struct seccomp_data`. Both architectures are little-endian.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

pub(crate) fn compile(fates: &BTreeMap<u32, Fate>) -> BpfProgram {
    // The last range is open-ended, so it also takes x32's numbers.
    let absent = Fate::always(errno(libc::ENOSYS));
    let end = fates.last_key_value().map_or(0, |(number, _)| number + 1);
    let mut ranges: Vec<_> =
        (0..=end).map(|number| (number, fates.get(&number).unwrap_or(&absent))).collect();
    ranges.dedup_by_key(|(_, fate)| *fate);
    let start =
        [load(ARCH), jump(BPF_JEQ, AUDIT_ARCH, 1, 0), ret(libc::SECCOMP_RET_KILL_PROCESS), load(NUMBER)];
    [start.to_vec(), search(&ranges)].concat()
}

fn search(ranges: &[(u32, &Fate)]) -> BpfProgram {
    if let [(_, fate)] = ranges {
        return decide(fate);
    }
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let below = search(lower);
    let branch = match u8::try_from(below.len()) {
        Ok(length) => vec![jump(BPF_JGE, upper[0].0, length, 0)],
        Err(_) => vec![jump(BPF_JGE, upper[0].0, 0, 1), jump(BPF_JA, below.len() as u32, 0, 0)],
    };
    [branch, below, search(upper)].concat()
}

fn decide(fate: &Fate) -> BpfProgram {
    let mut program = Vec::new();
    for (tests, action) in &fate.cases {
        // Built from the end, so that each test knows how far a failure must jump.
        let case = tests.iter().rev().fold(vec![ret(*action)], |rest, (argument, test)| {
            [check(ARGUMENTS + 8 * argument, test, rest.len() as u8), rest].concat()
        });
        program.extend(case);
    }
    program.push(ret(fate.otherwise));
    program
}

/// Falls through if `test` holds of the word at `offset`, and otherwise skips `rest` more instructions.
fn check(offset: u32, test: &Test, rest: u8) -> BpfProgram {
    let mut program = vec![load(offset)];
    match test {
        Test::AnyBits(bits) => program.push(jump(BPF_JSET, *bits, 0, rest)),
        Test::NoBits(bits) => program.push(jump(BPF_JSET, *bits, rest, 0)),
        Test::OneOf(values) => program.extend(
            countdown(values)
                .map(|(value, left)| jump(BPF_JEQ, value, left, if left == 0 { rest } else { 0 })),
        ),
        Test::NoneOf(values) => {
            program.extend(countdown(values).map(|(value, left)| jump(BPF_JEQ, value, left + rest, 0)));
        }
        Test::NotNull => {
            program.extend([jump(BPF_JEQ, 0, 0, 2), load(offset + 4), jump(BPF_JEQ, 0, rest, 0)])
        }
    }
    program
}

/// Each value with the number of those after it.
fn countdown(values: &[u32]) -> impl Iterator<Item = (u32, u8)> {
    values.iter().copied().zip((0..values.len() as u8).rev())
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
}

fn ret(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::syscall_table::{Facts, SyscallTable};

    fn interpret(program: &BpfProgram, arch: u32, number: u32, arguments: [u64; 6]) -> u32 {
        let halves = arguments.iter().flat_map(|&argument| [argument as u32, (argument >> 32) as u32]);
        let data: Vec<u32> = [number, arch, 0, 0].into_iter().chain(halves).collect();
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let branch = |taken| usize::from(if taken { jt } else { jf });
            at += 1 + match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_JMP | BPF_JA => k as usize,
                code if code == BPF_JMP | BPF_JEQ => branch(value == k),
                code if code == BPF_JMP | BPF_JGE => branch(value >= k),
                code if code == BPF_JMP | BPF_JSET => branch(value & k != 0),
                _ => {
                    value = data[k as usize / 4];
                    0
                }
            };
        }
    }

    fn expected(fate: Option<&Fate>, arguments: [u64; 6]) -> u32 {
        let holds = |(index, test): &(u32, Test)| {
            let argument = arguments[*index as usize];
            match test {
                Test::AnyBits(bits) => argument as u32 & bits != 0,
                Test::NoBits(bits) => argument as u32 & bits == 0,
                Test::OneOf(values) => values.contains(&(argument as u32)),
                Test::NoneOf(values) => !values.contains(&(argument as u32)),
                Test::NotNull => argument != 0,
            }
        };
        fate.map_or(errno(libc::ENOSYS), |fate| {
            fate.cases.iter().find(|(tests, _)| tests.iter().all(holds)).map_or(fate.otherwise, |case| case.1)
        })
    }

    fn argument() -> impl Strategy<Value = u64> {
        let telling = vec![
            0,
            1,
            2,
            4,
            10,
            16,
            40,
            0o101,
            0o1000,
            0o4755,
            0x5412,
            1 << 28,
            1 << 32,
            0x1_0000_5412,
            u64::MAX,
        ];
        prop_oneof![4 => proptest::sample::select(telling), 1 => any::<u64>()]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_program_does_what_the_table_says(
            arguments in proptest::array::uniform6(argument()),
            (uid, [writable, on_copy, open_socket_files, reduced]) in (0..3u32, any::<[bool; 4]>()),
        ) {
            let fates = SyscallTable::for_jails().fates(Facts { uid, gid: 4, writable, on_copy, open_socket_files, reduced });
            let program = compile(&fates);
            for number in (0..600).chain(0x4000_0000..0x4000_0010) {
                let action = interpret(&program, AUDIT_ARCH, number, arguments);
                prop_assert_eq!(action, expected(fates.get(&number), arguments), "call {}", number);
            }
            prop_assert_eq!(interpret(&program, 0x4000_0003, 1, arguments), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}
