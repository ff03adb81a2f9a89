# Random cron schedules against a brute-force search, and mutated schedules.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

seed();
my $db = server('main', conf => [ 'log_statement = none', 'jit = off' ]);
$db->sql(
    q{SET statement_timeout = '30s';
      CREATE FUNCTION search(after timestamptz, minutes int[], hours int[], days int[], months int[],
                             weekdays int[], either bool) RETURNS timestamptz LANGUAGE plpgsql AS $$
      DECLARE
          day date;
          hit timestamptz;
      BEGIN
          FOR day IN SELECT after::date + generate_series(0, 3000) LOOP
              CONTINUE WHEN extract(month FROM day) <> ALL (months)
                  OR (extract(day FROM day) = ANY (days))::int + (extract(dow FROM day) = ANY (weekdays))::int
                     < CASE WHEN either THEN 1 ELSE 2 END;
              SELECT min(t) INTO hit FROM generate_series(day::timestamptz, (day + 1)::timestamptz, '1 min') t
              WHERE t > after AND t::date = day
                AND extract(hour FROM t) = ANY (hours) AND extract(minute FROM t) = ANY (minutes);
              EXIT WHEN hit IS NOT NULL;
          END LOOP;
          RETURN hit;
      END $$}
);

# Returns a field's text and its values.
sub field ($low, $high, @names) {
    my (@parts, @values);
    my $spell = sub ($n) { pick($n, $names[ $n - $low ] // $n, lc($names[ $n - $low ] // $n)) };
    for (0 .. pick(0, 0, 1, 2)) {
        my ($from, $to) = sort { $a <=> $b } map { $low + int rand $high - $low + 1 } 1, 2;
        my $step = pick(1, 1, 2, 3, 1 + int rand $high);
        ($to, $step) = ($from, 1) if rand() < 0.5;
        push @parts,
          join('-', map { $spell->($_) } $from, $to > $from ? $to      : ())
          . ($to > $from && $step > 1                       ? "/$step" : '');
        push @values, grep { ($_ - $from) % $step == 0 } $from .. $to;
    }
    return [ join(',', @parts), @values ];
}

sub every ($low, $high, $step = 1) {
    return [ $step > 1 ? "*/$step" : '*', grep { ($_ - $low) % $step == 0 } $low .. $high ];
}

# Where clocks change, only "*" hours mean every instant that shows a matching time.
my %changes = (
    'America/New_York' => [ '2024-03-10', '2024-11-03' ],
    'Europe/Berlin'    => [ '2025-03-30', '2025-10-26' ]
);
my @wrong;
for (1 .. test_length(600)) {
    my $zone   = pick('UTC', 'Asia/Kathmandu', 'UTC-14', sort keys %changes);
    my $change = $changes{$zone};
    my @fields = (
        pick(every(0, 59), every(0, 59, 2 + int rand 30), field(0, 59), field(0, 59)),
        $change ? every(0, 23) : pick(every(0, 23), every(0, 23, 2 + int rand 12), field(0, 23)),
        pick(every(1, 31), every(1, 31), field(1, 31)),
        pick(
            every(1, 12),
            every(1, 12),
            every(1, 12, 2 + int rand 5),
            field(1, 12, qw(JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC))
        ),
        pick(every(0, 6), every(0, 6), field(0, 7, qw(SUN MON TUE WED THU FRI SAT)))
    );
    my @texts = map { shift @$_ } @fields;
    $_ %= 7 for @{ $fields[4] };
    my $after =
      $change
      ? sprintf q{timestamptz '%s' + interval '%d s'}, pick(@$change), rand 4 * 3600
      : sprintf 'to_timestamp(%d)', 60 * (2e7 + int rand 5e7) + pick(0, 0, 1, 59);
    my $truth = $db->sql(
        sprintf q{SET timezone = '%s'; SELECT search(%s, %s, %s)},
        $zone,
        $after,
        join(', ', map { "'{" . join(',', @$_) . "}'" } @fields),
        $texts[2] ne '*' && $texts[4] ne '*' ? 'true' : 'false'
    );
    my $got = join '', $db->attempt("SELECT repl.next_run('@texts', $after)");
    push @wrong, "'@texts' after $after in $zone: $got, not $truth"
      if $truth eq '' ? $got !~ /ERROR:  22/ : $got ne $truth;
}
is($wrong[0], undef, 'cron agrees with the search');

my @schedules = (
    '30 2 * * MON',
    '*/15 9-17 1,15 jan-jun/2 0-7',
    '1 day 500 ms',
    q{TRUNC(SYSDATE, 'HH24') + 1 + 2/24 -- c},
    q{/* c */ NEXT_DAY(ADD_MONTHS(ROUND(LAST_DAY(SYSDATE), 'Q'), 3), 'FRI')},
    q{CASE WHEN TO_CHAR(SYSDATE, 'D') = '6' THEN SYSDATE + 3 ELSE TO_DATE('2999-01', 'YYYY-MM') END},
    q{date_trunc('day', now()) + interval '1 day'}
);
my @pieces = (
    split(//, q{**//--,,(())''"+.;$ 019}),
    qw(/* */ -- SYSDATE NULL é 2147483648 1e300 'NaN' 'infinity' ::int),
    "\r\n", '9' x 30, '(' x 50
);
my (%outcomes, @faults);
for (1 .. test_length(3000)) {
    my $text = pick(@schedules);
    substr $text, rand length $text, pick(0, 0, 1, 3), pick('', pick(@pieces), pick(@pieces))
      for 0 .. rand 2;
    my $after = pick(
        ('now()') x 12,
        map { "'$_'" } 'infinity',
        '-infinity',
        '4713-01-01 BC',
        '294276-12-31 23:59'
    );
    my $sql = sprintf q{SELECT repl.next_run(convert_from('\x%s', 'LATIN1'), %s) > %2$s},
      unpack('H*', $text), $after;
    my ($output, $messages) = $db->attempt($sql);
    $outcomes{ $messages ? 'refused' : 'accepted' }++;
    push @faults, "$text\n$sql\n$output$messages"
      if $output eq 'f' || $messages =~ /ERROR:  (?:XX|57014)|WARNING/;
}
is($faults[0], undef, 'a mutated schedule advances or is refused');
cmp_ok($outcomes{$_}, '>', 0, "... and some are $_") for qw(accepted refused);
$db->fails(q{SELECT repl.next_run('SYSDATE' || repeat(' + 1', 200000))},
    qr/54000|22023/, 'a very deep expression');

done_testing();
