#!/bin/sh
# For 1,000 A/B experiments: how many visits must a sceptical prior be worth for B to stop winning?
jaxpost tipping ab.csv --model binomial --y wins --trials visits --by test,arm --arms A,B \
    --decision 'p>0' --prior 'Beta(0.1*m,0.9*m)' --over m=1:10000 -o flips.csv --plot flips.png
