mkdir -p root/{files,private,uploads} temp
for folder in root root/private; do echo '<p>hello</p>' >$folder/index.html; done
seq 100 >root/files/numbers.txt
echo '<!--# echo var="args" --> <!--# include virtual="/index.html" -->' >root/page.shtml
echo 'tester:{PLAIN}secret' >users
