/* SPDX-License-Identifier: MIT */
#include "daemon/events/expression.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/events/syntax.h"

static const struct {
    char sign;
    unsigned level; /* a higher level binds more tightly */
    enum formula_op op;
} operators[] = {
    {'|', 0, FORMULA_OR},        {'^', 1, FORMULA_XOR},      {'&', 2, FORMULA_AND},
    {'<', 3, FORMULA_LESS},      {'>', 3, FORMULA_GREATER},  {'+', 4, FORMULA_ADD},
    {'-', 4, FORMULA_SUBTRACT},  {'*', 5, FORMULA_MULTIPLY}, {'/', 5, FORMULA_DIVIDE},
    {'%', 5, FORMULA_REMAINDER},
};

/* A function takes either two expressions, or one name. */
static const struct function {
    const char *name;
    enum formula_op op;
    enum name_use use;
} functions[] = {
    {"min", .op = FORMULA_MIN},          {"max", .op = FORMULA_MAX},
    {"d_ratio", .op = FORMULA_RATIO},    {"source_count", .use = USE_SOURCE_COUNT},
    {"has_event", .use = USE_HAS_EVENT}, {"strcmp_cpuid_str", .use = USE_CPUID},
};

struct parser {
    struct expression *expression;
    const char *text, *at;
    struct errmsg *errmsg;
};

/* Returns whether a step's value is the same whatever its events count. */
static bool step_is_constant(const struct formula_step *steps, const struct formula_step *step)
{
    if (formula_arity(step) != 2)
        return false;
    return !isnan(step->number) ||
           (steps[step->args[0]].op == FORMULA_NUMBER && steps[step->args[1]].op == FORMULA_NUMBER);
}

int expression_add(struct expression *expression, struct formula_step step, struct errmsg *errmsg)
{
    const size_t index = expression->n_steps;

    if (step.op == FORMULA_IF && expression->steps[step.args[1]].op == FORMULA_NUMBER) {
        const double condition = expression->steps[step.args[1]].number;

        return step.args[isnan(condition) ? 1 : condition != 0 ? 0 : 2];
    }
    if (index == UINT16_MAX)
        return errmsg_set(errmsg, -E2BIG, "the metrics are too long together; ask for fewer");
    if (!ARRAY_GROW(expression->steps, index))
        return errmsg_no_memory(errmsg);

    /* A step that depends on a count is NaN until a client runs it. */
    struct formula_step *added = &expression->steps[expression->n_steps++];
    *added = step;
    if (step.op != FORMULA_NUMBER)
        added->number = NAN;
    formula_run(expression->steps, index, index + 1);
    if (step_is_constant(expression->steps, added))
        *added = (struct formula_step){.number = added->number};
    return (int)index;
}

static int parser_fail(const struct parser *parser, const char *problem)
{
    return errmsg_set(parser->errmsg, -EINVAL, "bad expression at character %zu: %s",
                      (size_t)(parser->at - parser->text) + 1, problem);
}

/* Returns the first of the arguments that is an error, or else the new step. */
static int parser_add(const struct parser *parser, enum formula_op op, int a, int b, int c)
{
    if (a < 0 || b < 0 || c < 0)
        return a < 0 ? a : b < 0 ? b : c;
    return expression_add(
        parser->expression,
        (struct formula_step){.op = (uint16_t)op, .args = {(uint16_t)a, (uint16_t)b, (uint16_t)c}},
        parser->errmsg);
}

static char parser_peek(struct parser *parser)
{
    parser->at += strspn(parser->at, " \t\r\n");
    return *parser->at;
}

static bool parser_take(struct parser *parser, char wanted)
{
    const bool is_there = parser_peek(parser) == wanted;

    parser->at += is_there;
    return is_there;
}

/* A backslash puts a -, a comma or an = into a name. */
static size_t name_length(const char *text)
{
    const char *end = text;

    while (*end) {
        if (*end == '\\' && end[1] && strchr("-,=", end[1]))
            end++;
        else if (!isalnum((unsigned char)*end) && !strchr("_.:@?", *end))
            break;
        end++;
    }
    return (size_t)(end - text);
}

static bool parser_take_word(struct parser *parser, const char *word)
{
    parser_peek(parser);
    if (name_length(parser->at) != strlen(word) || strncmp(parser->at, word, strlen(word)) != 0)
        return false;
    parser->at += strlen(word);
    return true;
}

/* In a name, @ stands for the slash of PMU/TERMS/. */
static int parse_name(struct parser *parser, enum name_use use)
{
    parser_peek(parser);
    const size_t hash = use == USE_LITERAL, length = hash + name_length(parser->at + hash);
    char name[EVENT_NAME_MAX + 1], *out = name;

    if (length == hash)
        return parser_fail(parser, use == USE_VALUE ? "expected a number, a name or '('"
                                                    : "expected a name");
    if (length > EVENT_NAME_MAX)
        return parser_fail(parser, "this name is too long");
    for (const char *end = parser->at + length; parser->at < end; parser->at++)
        if (*parser->at != '\\')
            *out++ = (char)(*parser->at == '@' ? '/' : *parser->at);
    *out = '\0';
    return parser->expression->resolve(parser->expression, use, name, parser->errmsg);
}

/* Passes on an error, or else requires a sign after the step. */
static int parser_expect(struct parser *parser, int step, char sign)
{
    if (step < 0 || parser_take(parser, sign))
        return step;
    return parser_fail(parser,
                       sign == ',' ? "expected an operator or ','" : "expected an operator or ')'");
}

/* NOLINTBEGIN(misc-no-recursion): EXPRESSION_DEPTH_MAX bounds it. */
static int parse_choice(struct parser *parser);

static int parser_descend(struct parser *parser, int (*parse)(struct parser *parser))
{
    if (parser->expression->depth == EXPRESSION_DEPTH_MAX)
        return parser_fail(parser, "brackets and metrics nest too deeply");
    parser->expression->depth++;

    const int step = parse(parser);
    parser->expression->depth--;
    return step;
}

static int parse_call(struct parser *parser, const struct function *function)
{
    if (!parser_take(parser, '('))
        return parser_fail(parser, "expected '(' after the function's name");
    if (function->op == FORMULA_NUMBER)
        return parser_expect(parser, parse_name(parser, function->use), ')');

    const int first = parser_expect(parser, parser_descend(parser, parse_choice), ',');
    const int second =
        first < 0 ? first : parser_expect(parser, parser_descend(parser, parse_choice), ')');
    return parser_add(parser, function->op, first, second, 0);
}

static int parse_operand(struct parser *parser)
{
    if (parser_take(parser, '-')) {
        const int zero = expression_add_number(parser->expression, 0, parser->errmsg);

        return parser_add(parser, FORMULA_SUBTRACT, zero,
                          zero < 0 ? zero : parser_descend(parser, parse_operand), 0);
    }
    if (parser_take(parser, '('))
        return parser_expect(parser, parser_descend(parser, parse_choice), ')');
    for (size_t f = 0; f < COUNT_OF(functions); f++)
        if (parser_take_word(parser, functions[f].name))
            return parse_call(parser, &functions[f]);
    if (parser_take_word(parser, "NaN"))
        return expression_add_number(parser->expression, NAN, parser->errmsg);

    /* A name may start with a digit, so a number must be at least as long as the name there. */
    char *end = (char *)parser->at;
    const double number =
        isdigit((unsigned char)*end) || *end == '.' ? strtod(parser->at, &end) : 0;
    if (end == parser->at || end < parser->at + name_length(parser->at))
        return parse_name(parser, *parser->at == '#' ? USE_LITERAL : USE_VALUE);
    if (!isfinite(number))
        return parser_fail(parser, "this number is too large");
    parser->at = end;
    return expression_add_number(parser->expression, number, parser->errmsg);
}

/* Parses operands with the operators of at least `level` between them. */
static int parse_binary(struct parser *parser, unsigned level)
{
    int left = parse_operand(parser);

    while (left >= 0) {
        const char sign = parser_peek(parser);
        size_t o = 0;

        while (o < COUNT_OF(operators) && operators[o].sign != sign)
            o++;
        if (o == COUNT_OF(operators) || operators[o].level < level)
            break;
        parser->at++;
        left = parser_add(parser, operators[o].op, left,
                          parse_binary(parser, operators[o].level + 1), 0);
    }
    return left;
}

static int parse_choice(struct parser *parser)
{
    const int value = parse_binary(parser, 0);

    if (value < 0 || !parser_take_word(parser, "if"))
        return value;
    const int condition = parse_binary(parser, 0);
    if (condition < 0)
        return condition;
    if (!parser_take_word(parser, "else"))
        return parser_fail(parser, "expected 'else'");
    return parser_add(parser, FORMULA_IF, value, condition, parser_descend(parser, parse_choice));
}
/* NOLINTEND(misc-no-recursion) */

int expression_parse(struct expression *expression, const char *text, struct errmsg *errmsg)
{
    struct parser parser = {expression, text, text, errmsg};
    const int step = parser_descend(&parser, parse_choice);

    return step >= 0 && parser_peek(&parser) ? parser_fail(&parser, "expected an operator") : step;
}
