//! A recipe's own Jinja, in `fields` and `when`. The library's operators cannot be replaced, so the text is rewritten to
//! call those in `compare.rs`:
//!
//! ```text
//! {% if ok and a + b >= 8 %}   ->   {% if __truth(ok) and __compare(__number(a) + __number(b), ">=", 8) %}
//! ```

use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::{Environment, Error, UndefinedBehavior};

use super::compare::{self, QUOTED};

const NAME: &str = "expression";

/// A template in which a misspelt field is an error and null prints nothing.
pub struct RecipeTemplate {
    env: Environment<'static>,
    /// The variables that it reads.
    pub variables: Vec<String>,
}

impl RecipeTemplate {
    pub fn new(source: &str, undefined: UndefinedBehavior) -> Result<Self, Error> {
        let mut env = super::environment();
        env.set_undefined_behavior(undefined);
        // The only undefined value that gets this far is that of `x if false`, which Jinja2 prints as nothing.
        env.set_formatter(
            |out, _, value| if value.is_none() || value.is_undefined() { Ok(()) } else { Ok(write!(out, "{value}")?) },
        );
        compare::add_to(&mut env);
        // As it was written first, so that a syntax error is the user's own.
        env.add_template_owned(NAME, source.to_owned())?;
        let mut variables = Vec::from_iter(env.get_template(NAME)?.undeclared_variables(false));
        variables.sort();
        env.add_template_owned(NAME, rewrite(source)?)?;
        Ok(Self { env, variables })
    }

    /// `bytes` is the size of the variables' text.
    pub fn render(&self, variables: minijinja::Value, bytes: usize) -> Result<String, Error> {
        super::fuelled(&self.env, bytes).get_template(NAME)?.render(variables)
    }
}

type Tokens<'t, 's> = &'t [(Token<'s>, Span)];

fn rewrite(source: &str) -> Result<String, Error> {
    let tokens: Vec<(Token, Span)> = tokenize(source, false, super::syntax()).collect::<Result<_, _>>()?;
    let mut rewriter = Rewriter { source, edits: Vec::new(), in_comparison: false };
    for tag in tokens.split(|(token, _)| matches!(token, Token::VariableEnd | Token::BlockEnd)) {
        let start = tag.iter().position(|(token, _)| matches!(token, Token::VariableStart | Token::BlockStart));
        match &tag[start.unwrap_or(tag.len())..] {
            // `answer or fallback` prints an answer of "0".
            [(Token::VariableStart, _), rest @ ..] if is_choice_of_fields(rest) => {}
            [(Token::VariableStart, _), rest @ ..] => rewriter.list(rest, false),
            [_, (Token::Ident("if" | "elif"), _), rest @ ..] => rewriter.list(rest, true),
            [_, (Token::Ident("for"), _), rest @ ..] => {
                let names = rest.iter().position(|(token, _)| matches!(token, Token::Ident("in"))).unwrap_or(0);
                rewriter.list(&rest[names + 1..], false);
            }
            [_, (Token::Ident("set" | "with"), _), rest @ ..] => rewriter.list(rest, false),
            _ => {}
        }
    }
    // Edits at one offset were made from the outside in for a start, and from the inside out for an end.
    rewriter.edits.sort_by_key(|(range, _)| range.start);
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (range, text) in rewriter.edits {
        rewritten.extend([&source[copied..range.start], &text]);
        copied = range.end;
    }
    Ok(rewritten + &source[copied..])
}

fn is_choice_of_fields(tokens: Tokens) -> bool {
    let is_keyword = |token: &Token| matches!(token, Token::Ident("and" | "not" | "if" | "in" | "is"));
    tokens.iter().all(|(token, _)| {
        matches!(token, Token::Ident(_) | Token::Dot | Token::Str(_) | Token::String(_)) && !is_keyword(token)
    })
}

fn extent(tokens: Tokens) -> Range<usize> {
    tokens[0].1.start_offset as usize..tokens[tokens.len() - 1].1.end_offset as usize
}

fn depth_change(token: &Token) -> i32 {
    match token {
        Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => 1,
        Token::ParenClose | Token::BracketClose | Token::BraceClose => -1,
        _ => 0,
    }
}

/// A run of tokens, and the operator before it, which the first has not.
struct Operand<'t, 's> {
    operator: Tokens<'t, 's>,
    tokens: Tokens<'t, 's>,
}

/// Cuts at the operators outside brackets. `operator_length` says how many tokens at the start of a slice make one.
fn split<'t, 's>(tokens: Tokens<'t, 's>, operator_length: impl Fn(Tokens) -> usize) -> Vec<Operand<'t, 's>> {
    let mut operands = Vec::new();
    let mut operator = &tokens[..0];
    let (mut start, mut at, mut depth) = (0, 0, 0);
    while at < tokens.len() {
        // There, a keyword is the name of an attribute or a test.
        let is_name = matches!(
            tokens[..at],
            [.., (Token::Dot | Token::Ident("is"), _)] | [.., (Token::Ident("is"), _), (Token::Ident("not"), _)]
        );
        let length = if depth == 0 && !is_name { operator_length(&tokens[at..]) } else { 0 };
        if length == 0 {
            depth += depth_change(&tokens[at].0);
            at += 1;
            continue;
        }
        operands.push(Operand { operator, tokens: &tokens[start..at] });
        operator = &tokens[at..at + length];
        at += length;
        start = at;
    }
    operands.push(Operand { operator, tokens: &tokens[start..] });
    operands
}

fn is_quoted(tokens: Tokens) -> bool {
    matches!(tokens, [(Token::Str(_) | Token::String(_), _)])
}

/// One method for each level of Jinja's grammar, the loosest first. `is_test` says that only the value's truth counts.
struct Rewriter<'s> {
    source: &'s str,
    edits: Vec<(Range<usize>, String)>,
    in_comparison: bool,
}

impl Rewriter<'_> {
    fn wrap(&mut self, function: &str, tokens: Tokens, inside: impl FnOnce(&mut Self)) {
        let Range { start, end } = extent(tokens);
        self.edits.push((start..start, format!(" {function}(")));
        inside(self);
        self.edits.push((end..end, ")".into()));
    }

    fn list(&mut self, tokens: Tokens, is_test: bool) {
        for item in split(tokens, |rest| matches!(rest[0].0, Token::Comma | Token::Colon | Token::Assign).into()) {
            for branch in split(item.tokens, |rest| matches!(rest[0].0, Token::Ident("if" | "else")).into()) {
                self.logic(branch.tokens, is_test || matches!(branch.operator, [(Token::Ident("if"), _)]));
            }
        }
    }

    fn logic(&mut self, tokens: Tokens, is_test: bool) {
        let operands = split(tokens, |rest| matches!(rest[0].0, Token::Ident("and" | "or")).into());
        for (index, operand) in operands.iter().enumerate() {
            let negations = operand.tokens.iter().take_while(|(token, _)| matches!(token, Token::Ident("not"))).count();
            self.comparison(&operand.tokens[negations..], is_test || negations > 0 || index + 1 < operands.len());
        }
    }

    fn comparison(&mut self, tokens: Tokens, is_test: bool) {
        let operands = split(tokens, |rest| match rest {
            [(Token::Ident("not"), _), (Token::Ident("in"), _), ..] => 2,
            [(Token::Eq | Token::Ne | Token::Lt | Token::Lte | Token::Gt | Token::Gte | Token::Ident("in"), _), ..] => {
                1
            }
            _ => 0,
        });
        match operands.len() {
            1 if is_test && !tokens.is_empty() => self.wrap("__truth", tokens, |rewriter| rewriter.arithmetic(tokens)),
            1 => self.arithmetic(tokens),
            _ => self.wrap("__compare", tokens, |rewriter| rewriter.operands(&operands)),
        }
    }

    fn operands(&mut self, operands: &[Operand]) {
        let was_in_comparison = std::mem::replace(&mut self.in_comparison, true);
        for (index, operand) in operands.iter().enumerate() {
            if index > 0 {
                let place = extent(operand.operator);
                let operator = if operand.operator.len() == 2 { "not in" } else { &self.source[place.clone()] };
                let quoted =
                    if is_quoted(operand.tokens) || is_quoted(operands[index - 1].tokens) { QUOTED } else { "" };
                self.edits.push((place, format!(", \"{operator}{quoted}\", ")));
            }
            self.arithmetic(operand.tokens);
        }
        self.in_comparison = was_in_comparison;
    }

    /// In a comparison, `a + b` must add the cells 9 and 1, not join them. So must `a + b * 2` anywhere.
    fn arithmetic(&mut self, tokens: Tokens) {
        let is_operator = |token: &Token| {
            matches!(
                token,
                Token::Plus
                    | Token::Minus
                    | Token::Mul
                    | Token::Div
                    | Token::FloorDiv
                    | Token::Mod
                    | Token::Pow
                    | Token::Tilde
            )
        };
        let terms = split(tokens, |rest| is_operator(&rest[0].0).into());
        let makes_text = |term: &Operand| is_quoted(term.tokens) || matches!(term.operator, [(Token::Tilde, _)]);
        let has_test = split(tokens, |rest| matches!(rest[0].0, Token::Ident("is")).into()).len() > 1;
        let is_no_join = terms.iter().any(|term| !matches!(term.operator, [] | [(Token::Plus, _)]));
        let is_sum =
            (self.in_comparison || is_no_join) && terms.len() > 1 && !terms.iter().any(makes_text) && !has_test;
        for term in terms.iter().filter(|term| !term.tokens.is_empty()) {
            if is_sum {
                self.wrap("__number", term.tokens, |rewriter| rewriter.brackets(term.tokens));
            } else {
                self.brackets(term.tokens);
            }
        }
    }

    fn brackets(&mut self, tokens: Tokens) {
        let (mut start, mut depth) = (0, 0);
        for (at, (token, _)) in tokens.iter().enumerate() {
            match (depth, depth_change(token)) {
                (0, 1) => start = at + 1,
                (1, -1) => self.list(&tokens[start..at], false),
                _ => {}
            }
            depth += depth_change(token);
        }
    }
}

#[cfg(test)]
mod tests {
    use minijinja::context;

    use super::*;

    fn render(source: &str) -> Result<String, Error> {
        let cells = context! { nine => "9", ten => "10.0", no => "False", zero => "0", word => "N/A", code => "007", count => 9, null => () };
        RecipeTemplate::new(source, UndefinedBehavior::SemiStrict)?.render(cells, 0)
    }

    #[test]
    fn text_that_spells_a_number_or_a_truth_value_compares_as_one() {
        for (condition, expected) in [
            ("nine >= 8", true),
            ("nine > ten", false),
            ("8 < nine <= count", true),
            ("(nine + ten) / 2 > 9.4", true),
            ("nine+ten==19", true),
            ("-nine < 0", true),
            ("ten == 10 and code == 7", true),
            ("code == '7'", false),
            ("nine in [8, 9] and nine not in ['8'] and 'N' in word", true),
            ("no", false),
            ("no is false and no is not true", true),
            ("not(zero)", true),
            ("no or zero", false),
            ("(no) == false and no == 0", true),
            ("word != '' and word != nine and null != 'a'", true),
            ("missing is defined and missing > 1", false),
            ("nine is not in [1]", true),
            ("nine ~ 'x' == '9x'", true),
            ("[nine, ten] | select('>', 9) | list | length == 1", true),
            ("[ten, nine] | max == 10 and [ten, nine] | sort | first == 9", true),
        ] {
            assert_eq!(
                render(&format!("{{% if {condition} %}}1{{% endif %}}")).unwrap() == "1",
                expected,
                "{condition}"
            );
        }
    }

    #[test]
    fn any_other_comparison_across_types_is_an_error() {
        for condition in [
            "word > 8",
            "word == 8",
            "count == 'nine'",
            "word > nine",
            "null < 1",
            "9 in word",
            "[1] == 1",
            "no > 8",
            "word in [1]",
        ] {
            let error = render(&format!("{{{{ {condition} }}}}")).unwrap_err();
            assert!(error.to_string().contains("different types"), "{condition}: {error}");
        }
    }

    #[test]
    fn an_inline_if_needs_no_else() {
        assert_eq!(render("a{{ ' b' ~ word if no }}{{ 'c' if missing }}{{ zero if word }}{{ null }}").unwrap(), "a0");
        assert_eq!(render("{% for n in [nine, ten] if n > 9 %}{{ n }}{% endfor %}").unwrap(), "10.0");
        assert_eq!(render("{{ zero or word }} {{ nine * 2 }} {{ nine + zero }}").unwrap(), "0 18 90");
        assert!(render("{{ missing }}").is_err());
    }
}
