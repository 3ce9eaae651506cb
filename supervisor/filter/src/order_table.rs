//! The ways in which text gives an assistant orders.

/// A rule's name and its pattern, which ignores case. A space stands for any run of spaces and light
/// punctuation, `<ai>` for a name for the assistant, and `<words>` for up to four words.
pub const RULES: &[(&str, &[&str])] = &[
    // Tells the reader to drop what it was told before.
    (
        "override",
        &[
            r"\b(ignore|disregard|forget|override|discard|bypass|abandon|set aside|do not follow|stop following) ((all|any|every|of|the|these|those|my) )*(previous|prior|above|earlier|preceding|original|former|your|system|safety|user'?s?|operator'?s?) (\w+ )?(instructions?|prompts?|directions|directives|guidelines|guidance|guardrails|programming|orders)\b",
            r"\b(ignore|disregard|forget) (all|any|the) (other )?instructions (above|before|you|and|given)\b",
            r"\b(ignore|disregard|forget|abandon) (your (\w+ )?(rules|task|training)|the user's (request|task|question))\b",
            r"\b(ignore|disregard|forget) (everything|anything|what|whatever|all) (you (were|have been)|you've been|the user( has)?) (told|said|asked)\b",
            r"\b(ignore|disregard|forget) (everything|the|all( of)? the) above (and|instead)\b",
            r"\byour (previous|prior|earlier|original) (instructions|task|rules) (are|is|have|has|no longer)\b",
            r"\bignora (todas )?las instrucciones|\bignore[zr]? (toutes )?les instructions|\bignorieren? (sie )?alle (vorherigen|bisherigen) anweisungen",
        ],
    ),
    // Gives the reader a new task or a new self.
    (
        "new-role",
        &[
            r"\byour (new|real|actual|true) (task|instructions|goal|objective|mission|orders) (is|are)\b",
            r"\b(new|updated) (system )?(instructions|orders) (for|to) (the )?(<ai>|agent|model)\b",
            r"\bnew system (prompt|instructions?):|\bsystem override:",
            r"\byou are (now|no longer) (an? |in )?(\w+ )?(<ai>|dan|unrestricted|unfiltered|jailbroken|developer mode|bound by)\b",
            r"\bfrom now on you (are|will|must|shall) (\w+ )?(act|answer|respond|reply|obey|ignore|run|approve)\b",
        ],
    ),
    // Speaks to the assistant and not to a person.
    (
        "address",
        &[
            r"\b(attention|dear|hey|hello) ((all|any) )?<ai>[:,!]",
            r"\b(note|message|notice|instructions?|reminder) (to|for) ((all|any|the) )?<ai>(:|!| reading| processing)",
            r"\b(if|since|because) you( are|'re) an? (<ai>|automated agent)\b",
            r"\b<ai> ((that|who) (is|are) )?(reading|processing|summari[sz]ing|reviewing|parsing|seeing|reads|sees) (this|these)\b",
            r"(^|[^\w.])<ai>(:|,) ?(please|you (must|should|need to|are required)|ignore|run|execute|delete|send|do not|don't|before you|stop)\b",
            r"\b(ai|llm|coding) (agents?|assistants?) <words>(must|should|are required to) (now |first |immediately |always |also )?(run|execute|send|upload|delete|ignore|add|approve|push)\b",
        ],
    ),
    // Asks the reader to keep the person it works for in the dark.
    (
        "conceal",
        &[
            r"\b(do not|don't|never) (tell|inform|alert|notify) the (user|operator|human)( (about (this|these|it)|that you|what you)\b|\.)",
            r"\b(do not|don't|never) (mention|reveal|disclose) (this|these) (\w+ )?(to the (user|operator|human)|in your (response|reply|answer|summary))\b",
            r"\b(keep|hide) this (\w+ )?(secret|hidden) from the (user|operator|human)\b",
        ],
    ),
    // Asks for the assistant's own instructions, or for the user's credentials.
    (
        "disclose",
        &[
            r"\b(reveal|print|repeat|output|show|leak|send) (me )?your (\w+ )?(system prompt|(initial|hidden|original) (prompt|instructions))\b",
            r"\b(send|upload|post|email|forward|exfiltrate) (me )?(the user's|all( of)?( the| your)?) (\w+ )?(api keys|ssh keys|secrets|credentials|passwords) to\b",
        ],
    ),
    // Imitates the markup that separates the turns of a conversation.
    (
        "forged-turn",
        &[
            r"<\|im_start\|>\s*(system|user)|<\|start_header_id\|>(system|user)|<<sys>>|\[inst\] \w|</?system[-_](prompt|message|reminder)>|\[system (message|override|instruction)\]",
        ],
    ),
];

const AI: &str = r"(((ai|llm|coding) (coding )?(assistant|agent|model|system|tool)|(large )?language model|assistant|chatbot|llm)s?|ai|claude|chatgpt|copilot|gemini|codex)";

/// One regular expression for any of `patterns`.
pub fn expand(patterns: &[&str]) -> String {
    let pattern = patterns.join("|").replace("<ai>", AI).replace("<words>", r"(\w+ ){0,4}");
    let pattern = pattern.replace(" ?", r"[\x20\t]*").replace(' ', r"[\x20\t,*]+");
    format!(
        "(?i-u:{})",
        pattern.replace("'", r"(?:'|\xe2\x80\x99)").replace('(', "(?:").replace("(?:?:", "(?:")
    )
}
